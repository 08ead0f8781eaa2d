"""The `export` verb: one model for ONNX Runtime or OpenVINO, checked against its source."""

from lightning_uwdet.exporting.procedure import Export, export

__all__ = ["Export", "export"]

import pytest

from tests.models import write_colour_model


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return write_colour_model(tmp_path_factory.mktemp("model") / "colours.onnx")


@pytest.fixture(scope="session")
def with_card(model):
    """Write the colour model again, with changes to its card."""
    from dataclasses import replace

    import onnx

    from lightning_uwdet import load
    from lightning_uwdet.runtime.export_metadata import to_metadata

    def write(path, **changes):
        graph = onnx.load(model)
        onnx.helper.set_model_props(graph, to_metadata(replace(load(model).card, **changes), needs_nms=True))
        onnx.save(graph, path)
        return path

    return write

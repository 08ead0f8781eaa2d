"""A callback that records what each rank of a distributed run holds."""

import hashlib
import json
from pathlib import Path

from pytorch_lightning import Callback


class RankProbe(Callback):
    def on_train_epoch_end(self, trainer, pl_module):
        digests = {
            name: hashlib.sha256(
                b"".join(weight.detach().numpy().tobytes() for weight in part.parameters())
            ).hexdigest()
            for name, part in pl_module.network.named_children()
        }
        with Path(f"rank{trainer.global_rank}.jsonl").open("a") as file:
            print(json.dumps({"phase": pl_module.phase, "ranks": trainer.world_size, **digests}), file=file)


class BlindSecondRank(Callback):
    """Makes rank 1 detect nothing. In a single process, it blanks the images that rank 1 would have had."""

    def on_validation_batch_end(self, trainer, pl_module, outputs, batch, batch_idx, dataloader_idx=0):
        if trainer.global_rank == 1 or (trainer.world_size == 1 and batch_idx % 2):
            outputs["predictions"] = [found[:0] for found in outputs["predictions"]]

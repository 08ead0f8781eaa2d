"""Runs a module as `python -m` does, for as long as the study lives.

Standard input is a pipe that only the study holds open, so the system closes it even if the study is killed outright.
"""

import os
import runpy
import sys
import threading

from lightning_uwdet.study.processes import kill_family


def _die_with_study() -> None:
    os.read(0, 1)  # not sys.stdin, whose lock a forked data loader would inherit while it is held
    kill_family(os.getpid())


if __name__ == "__main__":
    threading.Thread(target=_die_with_study, daemon=True).start()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)

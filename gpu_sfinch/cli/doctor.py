"""``sfinch doctor``: what was found of a GPU, and how it compares with the CPU."""

from argparse import Namespace

from gpu_sfinch.doctor import diagnose


def run(arguments: Namespace) -> int:
    lines, ok = diagnose(arguments.device)
    print(*lines, sep="\n")
    return 0 if ok else 1

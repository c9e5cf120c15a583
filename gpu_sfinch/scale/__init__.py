"""Batch fits past one machine's memory (`budget`) or its cores (`distributed`)."""

from gpu_sfinch.scale.scheduler import connect

__all__ = ["connect"]

from dataclasses import dataclass
from pathlib import Path


@dataclass
class Options:
    program: Path
    jobs: int
    runs: int
    submits: int
    kills: int
    minutes: float
    peers: bool
    charts: Path

    def chart(self, name: str) -> Path:
        return self.charts / f"{name}.svg"

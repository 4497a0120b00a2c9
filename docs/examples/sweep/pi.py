"""Estimates pi from random points: pi.py SAMPLES SEED RESULT_FILE."""

import json
import os
import random
import sys


def estimate(samples: int, seed: int) -> float:
    points = random.Random(seed)
    inside = sum(points.random() ** 2 + points.random() ** 2 < 1 for _ in range(samples))
    return 4 * inside / samples


def main() -> None:
    samples, seed = int(sys.argv[1]), int(sys.argv[2])
    result = {"samples": samples, "seed": seed, "pi": estimate(samples, seed), "node": os.getenv("GRID_NODE")}
    with open(sys.argv[3], "w", encoding="utf-8") as file:
        print(json.dumps(result), file=file)
    print(f"pi is about {result['pi']}")


if __name__ == "__main__":
    main()

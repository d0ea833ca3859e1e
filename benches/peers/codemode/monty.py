"""Measures Monty, a subset of Python in pooled subprocesses, and prints one line of JSON."""

import json
import math
import os
import time
from collections.abc import Callable
from importlib.metadata import version

from pydantic_monty import Monty

TRIVIAL = "1 + 1"
CALLS = "s = 0\nfor i in range(1, 101):\n    s += noop({'i': i})['i']\ns"
MAX_SECONDS = 5 / 40 if os.environ.get("PEERS_QUICK") else 5


def sample(action: Callable[[], None], max_count: int) -> list[float]:
    """Times `action` one call at a time, in milliseconds."""
    times: list[float] = []
    end = time.perf_counter() + MAX_SECONDS
    while len(times) < max_count and time.perf_counter() < end:
        began = time.perf_counter()
        action()
        times.append((time.perf_counter() - began) * 1000)
    return times


def quantile(times: list[float], share: float) -> float:
    return round(sorted(times)[math.ceil(share * len(times)) - 1], 3)


def measure(code: str, expected: int) -> dict[str, float]:
    with Monty() as pool:

        def run() -> None:
            with pool.checkout() as session:
                result = session.feed_run(code, external_lookup={"noop": lambda args: args})
            assert result == expected, result

        sample(run, 30)  # warm-up
        times = sample(run, 500)
    return {"n": len(times), "p50_ms": quantile(times, 0.5), "p99_ms": quantile(times, 0.99)}


figures = {
    "versions": {"pydantic-monty": version("pydantic-monty")},
    "trivial": measure(TRIVIAL, 2),
    "calls100": measure(CALLS, 5050),
}
print(json.dumps(figures))

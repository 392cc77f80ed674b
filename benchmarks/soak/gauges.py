"""Memory, threads and open files of the services over time."""

import contextlib
import statistics
import time
from collections import defaultdict

import psutil

# What each may grow by, from the second quarter of a stretch to its last: a share of itself, and a number.
# An embedded store's tables are counted apart, since each flush adds up to ten, and a compaction takes them away again.
ALLOWED = {"MB": (0.1, 5), "threads": (0, 4), "other open files": (0, 8), "store tables": (0, 10)}


class Gauges:
    def __init__(self, services):
        self._services, self.samples = services, defaultdict(list)

    def sample(self):
        for name, service in self._services.items():
            with contextlib.suppress(psutil.Error, ValueError):  # it is being restarted
                (serving,) = psutil.Process(service.process.pid).children()
                figures = map(sum, zip(*map(_figures, [serving, *serving.children()]), strict=True))
                self.samples[name].append((time.monotonic(), serving.pid, *figures))

    def report(self, since):
        """Prints the medians of each quarter of the time since then, and gives what is not flat."""
        print(f"\n{'':10}" + "".join(f"{kind:>24}" for kind in ALLOWED))
        for name, samples in self.samples.items():
            _, pids, *series = zip(*(each for each in samples if each[0] >= since), strict=True)
            quarters = dict(zip(ALLOWED, map(_quarters, series), strict=True))
            print(f"{name:10}" + "".join(f"{' '.join(f'{n:4.0f}' for n in each):>24}" for each in quarters.values()))
            if len(set(pids)) > 1:
                yield f"the {name} died by itself"
            for kind, (share, number) in ALLOWED.items():
                if (last := quarters[kind][3]) > (second := quarters[kind][1]) * (1 + share) + number:
                    yield f"the {name} grew from {second:.0f} to {last:.0f} {kind}"


def _figures(process):
    tables = sum(file.path.endswith(".sst") for file in process.open_files())
    return process.memory_info().rss / 1e6, process.num_threads(), process.num_fds() - tables, tables


def _quarters(values):
    size = len(values) / 4
    return [statistics.median(values[int(size * part) : int(size * (part + 1))]) for part in range(4)]

"""The examples of Dominitz and Manski, of trials and of sampling processes, each as a whole process."""

import statistics

from harness import ROOT, SDT, cells, command, heading, shown, timed

FOLDERS = ("dominitz_manski", "trials", "sampling")
SHOWN = 5

if __name__ == "__main__":
    paths = [path for folder in FOLDERS for path in sorted((ROOT / "examples" / folder).glob("*.sdt"))]
    times = {path: timed(lambda path=path: command(*SDT, "run", path))[0] for path in paths}
    heading("Example", "Whole process", "Target")
    for path in sorted(times, key=times.get, reverse=True)[:SHOWN]:
        cells(f"`{path.parent.name}/{path.name}`", shown(times[path]), "10 s")
    cells(f"The median of all {len(times)}", shown(statistics.median(times.values())), "10 s")

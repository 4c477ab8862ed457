"""Load libraries by name, or import torch, and report from this process's maps what was loaded."""

import ctypes
import importlib
import json
import sys


def main(names: "list[str]") -> None:
    for name in names:
        if name == "torch":
            importlib.import_module(name)
        else:
            ctypes.CDLL(name)
    with open("/proc/self/maps") as maps:
        mapped = {line.split(None, 5)[-1].strip() for line in maps if ".so" in line}
    stems = ("/libhsa", "/libamdhip", *("/" + name.partition(".so")[0] for name in names))
    print("RESULT", json.dumps({"mapped": sorted(p for p in mapped if any(s in p for s in stems))}))


if __name__ == "__main__":
    main(sys.argv[1:])

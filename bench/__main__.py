"""`python -m bench NAME` runs one benchmark."""

import sys
from importlib import import_module

BENCHMARKS = {
    "throughput": "tokens/s and cache share of a real model, on any back end",
    "speed": "whole runs on simulated models, beside the yardsticks, GEPA and DSPy",
    "cancel": "the task calls that early cancel saves on a saturated engine",
    "overhead": "our CPU for each call, memory over a long run, and start-up time",
    "guest": "how long many runs, or large texts, stall their host's event loop",
    "real": "whole runs on a real model, beside the staged yardstick",
    "release": "new tokens and time to accuracy on real vLLM, beside an earlier release",
    "proposals": "how many of a real optimizer's proposals are usable",
    "verdicts": "how hard replies are scored, by code and by a real judge",
    "contest": "accuracy on new questions with a real model, beside GEPA, DSPy and controls",
    "glossary": "what a glossary given as --source adds, with a real model",
    "grid": "the paper's whole grid on the simulated server",
    "loading": "loading and splitting large files",
    "index": "building, loading and asking recall's index of many rows",
    "commands": "each command and public function, on a small and a large input",
    "serve": "what `kppo serve` adds to a request, and how it holds and ends streams",
    "server": "the simulated server by itself",
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in BENCHMARKS:
        listing = "\n".join(f"  {name:<11} {summary}" for name, summary in BENCHMARKS.items())
        sys.exit(f"usage: python -m bench NAME [--help]\n\n{listing}")
    import_module(f"bench.{sys.argv[1]}").main(sys.argv[2:])

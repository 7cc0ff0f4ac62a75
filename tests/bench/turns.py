"""This checkout against other versions of queueops, finely enough to tell a few per cent.

Each version gets a worker and a backlog of its own. The workers are then stopped and continued so that they take short
turns, and a swing in the machine's speed hits all alike. A worker's clocks run on while it is stopped, so its chores
weigh more here than they do in a plain drain, and its prefetched jobs may go back after a turn.
"""

import argparse
import itertools
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

from tests.bench.harness import environment_for, new_database, setting, worker
from tests.bench.ratios import OURS, copy_of
from tests.support.servers import SERVERS

TURN = 0.15  # seconds
# For each workload, a backlog that lasts for some twenty turns at 100 slots.
BACKLOGS = {"noop": 40000, "query": 8000, "log": 16000, "sleep": 24000, "cpu": 4000}
BACKLOGS |= {"steps": 6000, "failing": 10000, "limited": 12000, "atomic": 4000, "async": 30000, "mixed": 6000}
BACKLOGS |= {"ordered": 12000, "rated": 20000, "expiring": 30000, "members": 30000, "workflow": 12000}


def take_turns(contender):
    """For each line of input, let the worker have a turn, and print its jobs a second, or -1 once none are left."""
    from queueops.models import Job

    count, ended = setting("count"), Job.objects.filter(state__in=["completed", "dead"]).count
    contender.enqueue_many([0] * count)
    with worker() as process:
        while ended() < 200:
            assert process.poll() is None, "the worker has exited"
            time.sleep(0.02)
        process.send_signal(signal.SIGSTOP)
        print("ready", flush=True)
        for _ in sys.stdin:
            before, started = ended(), time.monotonic()
            process.send_signal(signal.SIGCONT)
            time.sleep(TURN)
            process.send_signal(signal.SIGSTOP)
            seconds = time.monotonic() - started
            print(-1 if (after := ended()) >= count else (after - before) / seconds, flush=True)


def measure(server, trees, workload, slots, turns):
    """Each version's rate in each round of turns, until a backlog runs out."""
    with ExitStack() as stack:
        trials = []
        for tree in trees:
            scratch = stack.enter_context(tempfile.TemporaryDirectory())
            details = {
                "count": BACKLOGS[workload],
                "slots": slots,
                "workload": workload,
                "conn_max_age": 0,
                "code": copy_of(tree, scratch),
            }
            database = stack.enter_context(new_database(server))
            environment = os.environ | environment_for(database, "queueops-workload", scratch, details)
            command = [sys.executable, "-m", "tests.bench.harness", "turns.take_turns"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            trials.append(trial := subprocess.Popen(command, env=environment, **pipes))
            stack.callback(trial.communicate)
            assert trial.stdout.readline() == "ready\n"

        def turn(trial):
            print(file=trial.stdin, flush=True)
            return float(trial.stdout.readline())

        rounds = ([turn(trial) for trial in trials] for _ in range(turns))
        return list(itertools.takewhile(lambda rates: -1 not in rates, rounds))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("trees", nargs="+", metavar="TREE", help="another checkout's directory, or a commit")
    add("--workloads", nargs="+", choices=BACKLOGS, default=["noop", "query", "log", "sleep", "cpu"])
    add("--db", choices=SERVERS, default="postgresql")
    add("--slots", nargs="+", type=int, default=[8, 100])
    add("--turns", type=int, default=25)
    options = parser.parse_args()
    trees = [OURS, *options.trees]
    with SERVERS[options.db](durable=True) as server:
        for workload, slots in itertools.product(options.workloads, options.slots):
            rounds = measure(server, trees, workload, slots, options.turns)
            for place, tree in enumerate(trees):
                rate = statistics.median(rates[place] for rates in rounds)
                ratio = statistics.median(rates[place] / rates[0] for rates in rounds if rates[0])
                print(f"{workload:8}{slots:4} slots {rate:8,.0f} jobs/s {ratio:6.2f}x  {tree} ({len(rounds)} turns)")


if __name__ == "__main__":
    main()

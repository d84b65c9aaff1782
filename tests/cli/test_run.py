"""`bulkheads run`: the program runs inside its permit, and never outside it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from bulkheads import PerKey
from tests.support.pools import Pools
from tests.support.waiting import wait_until

# A shell and a grandchild, of which only KILL can rid the machine.
STUBBORN = "trap '' TERM; sleep 100 & trap 'echo got TERM' TERM; ready; while :; do wait; done"


def finish(process, stdin=None):
    out, err = process.communicate(stdin, timeout=30)
    assert "Traceback" not in err
    return process.returncode, out, err


def test_the_program_gets_its_arguments_and_streams_and_gives_its_exit_code(pools, start):
    pools.create("jobs", 1)
    script = 'cat; printf "%s|" "$@"; yes | head -n 1; echo oops >&2; exit 7'
    process = start("run", "jobs", "--", "sh", "-c", script, "sh", "-n", "a b", "--", "--help", "$HOME")
    assert finish(process, "in\n") == (7, "in\n-n|a b|--|--help|$HOME|y\n", "oops\n")
    assert pools.use("jobs") == (0, 0)
    assert pools.inspect("jobs").status.admitted == 1


def test_flags_are_the_calls_options_and_the_program_waits_its_turn(pools, start):
    holder = pools.create("jobs", 3, 1, per_key=PerKey(3)).acquire()
    flags = ("--key", "acme", "--weight", 3, "--priority", -5, "--timeout", "1m")
    process = start("run", "jobs", *flags, "--", "sh", "-c", "echo started; cat")
    wait_until(lambda: pools.use("jobs") == (1, 1))
    waiter = pools.claims("jobs")[1]
    assert (waiter.key, waiter.weight, waiter.priority, waiter.identity.pid) == ("acme", 3, -5, process.pid)
    assert waiter.label == "sh"
    holder.release()
    assert process.stdout.readline() == "started\n"
    assert pools.use("jobs") == (3, 0)
    assert finish(process)[0] == 0


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["full"], 75, "no free slot"),
        (["slow", "--timeout", "50ms"], 75, "timeout"),
        (["absent"], 78, "was not found"),
    ],
)
def test_a_refused_program_does_not_run(pools, start, arguments, code, cause):
    pools.create("full", 0)
    pools.create("slow", 0, 1)
    result = finish(start("run", *arguments, "--", "echo", "ran"))
    assert result[:2] == (code, "")
    assert cause in result[2]


def test_an_outage_is_worth_a_retry_and_a_wrong_password_is_not(start, proxy, redis_server):
    def run_at(url):
        return finish(start("run", "jobs", "--redis-url", url, "--", "echo", "ran"))

    code, out, err = run_at(redis_server.url.replace("//", "//nobody:hunter2@"))
    assert (code, out) == (78, "")
    assert "hunter2" not in err
    proxy.refuse()
    assert run_at(proxy.url)[:2] == (75, "")


def test_a_bad_command_fails_without_queueing(pools, cli, tmp_path):
    pools.create("jobs", 0, 1)
    (tmp_path / "data").touch()
    for command, code in [("no-such-program", 127), ("", 127), (tmp_path / "data", 126), (tmp_path, 126)]:
        assert cli("run", "jobs", "--", command).exit_code == code


def test_a_script_with_windows_line_endings_is_explained(pools, start, tmp_path):
    pools.create("jobs", 1)
    script = tmp_path / "job.sh"
    script.write_bytes(b"#!/bin/sh\r\necho ran\r\n")
    script.chmod(0o755)
    code, _, err = finish(start("run", "jobs", "--", script))
    assert code == 127
    assert "line endings" in err
    assert pools.use("jobs") == (0, 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("jobs echo -n hi", "after `--`"),
        ("jobs --", "after `--`"),
        ("Jobs -- true", "not a valid bulkhead name"),
        ("jobs --weight 0 -- true", "--weight must be from 1"),
        ("jobs --timeout 1d -- true", "a duration such as"),
        ("jobs --timeout nan -- true", "a duration such as"),
        ("shop/jobs -n mail -- true", "not in namespace mail"),
    ],
)
def test_bad_usage_is_explained(cli, arguments, cause):
    result = cli("run", *arguments.split())
    assert result.exit_code == 2
    assert cause in result.stderr


def test_signals_are_passed_on_and_the_permit_lasts_through_the_clean_up(pools, start):
    pools.create("jobs", 1)
    names = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGTERM"]
    program = (
        "import signal, sys\n"
        "numbers = [signal.Signals[name] for name in sys.argv[1:]]\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, numbers)\n"
        "print('ready')\n"
        "for _ in numbers: print(signal.sigwait(numbers).name)\n"
        "sys.stdin.read()\n"
    )

    def heed_all():  # A suite that runs in the background, or under nohup, ignores some.
        for name in names:
            signal.signal(signal.Signals[name], signal.SIG_DFL)

    process = start("run", "jobs", "--", sys.executable, "-Suc", program, *names, preexec_fn=heed_all)
    assert process.stdout.readline() == "ready\n"
    for name in names:
        process.send_signal(signal.Signals[name])
        assert process.stdout.readline() == f"{name}\n"
    assert pools.use("jobs") == (1, 0)
    assert finish(process)[0] == 0


def test_death_by_a_signal_gives_128_plus_its_number(pools, start):
    pools.create("jobs", 1)
    assert finish(start("run", "jobs", "--", "sh", "-c", "kill -KILL $$")) == (137, "", "")


def test_a_signal_while_it_waits_gives_up_its_place(pools, start):
    pools.create("jobs", 0, 1)
    process = start("run", "jobs", "--", "echo", "ran")
    wait_until(lambda: pools.use("jobs") == (0, 1))
    process.terminate()
    assert finish(process) == (143, "", "")
    assert pools.use("jobs") == (0, 0)


def test_killing_it_while_it_waits_never_starts_the_program(pools, start):
    pools.create("jobs", 0, 1)
    process = start("run", "jobs", "--", "echo", "ran")
    wait_until(lambda: pools.use("jobs") == (0, 1))
    process.kill()
    assert finish(process)[1:] == ("", "")


def test_what_the_program_leaves_behind_is_stopped_before_the_release(pools, start, witness):
    pools.create("jobs", 1)
    process = start(
        "run", "jobs", "--grace", "0.5", *witness.script("trap '' TERM; sleep 100 & ready; exit 3")
    )
    witness.wait_ready()
    wait_until(lambda: pools.use("jobs") == (0, 0))
    assert witness.all_dead()
    code, _, err = finish(process)
    assert code == 3
    assert "left running" in err


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_the_program_dies_before_its_slot_is_freed_if_run_itself_is(pools, start, witness, fault):
    pools.create("jobs", 1, lease=5)
    process = start("run", "jobs", "--grace", "1h", *witness.script(STUBBORN))
    witness.wait_ready()
    os.killpg(process.pid, fault)
    wait_until(lambda: pools.use("jobs") == (0, 0))
    assert witness.all_dead()
    process.send_signal(signal.SIGCONT)
    assert finish(process)[:2] == (76 if fault == signal.SIGSTOP else -fault, "got TERM\n")


def test_the_program_dies_before_its_slot_is_freed_if_redis_is_cut_off(start, witness, redis_server, proxy):
    with Pools(redis_server.url, proxy.url) as pools:
        pools.create("jobs", 1, lease=5)
        process = start("run", "jobs", *witness.script(STUBBORN), env=pools.env)
        witness.wait_ready()
        proxy.black_hole()
        wait_until(lambda: pools.use("jobs") == (0, 0))
        assert witness.all_dead()
    code, out, err = finish(process)
    assert (code, out) == (76, "got TERM\n")
    assert "Redis does not answer" in err


def test_the_program_outlives_its_lease_a_dropped_connection_and_a_shorter_lease(start, redis_server, proxy):
    with Pools(redis_server.url, proxy.url) as pools:
        pools.create("jobs", 1, lease=60)
        process = start("run", "jobs", "--", "sh", "-c", "echo started; cat", env=pools.env)
        assert process.stdout.readline() == "started\n"
        proxy.cut()
        pools.resize("jobs", lease=5)
        wait_until(lambda: process.poll() is not None or pools.claims("jobs")[0].age > 7, interval=0.1)
        assert finish(process)[0] == 0


def test_the_program_dies_before_max_hold_frees_its_slot(pools, start, witness):
    pools.create("jobs", 1, max_hold=3)
    process = start("run", "jobs", *witness.script(STUBBORN))
    witness.wait_ready()
    assert finish(process)[:2] == (76, "got TERM\n")
    assert witness.all_dead()
    assert pools.use("jobs") == (0, 0)


def test_a_revoked_program_is_stopped_without_the_full_grace(pools, start, cli, witness):
    pools.create("jobs", 1, lease=600)
    process = start("run", "jobs", "--grace", "1h", *witness.script(STUBBORN))
    witness.wait_ready()
    assert cli("revoke", "jobs", pools.claims("jobs")[0].id).exit_code == 0
    code, out, err = finish(process)
    assert (code, out) == (76, "got TERM\n")
    assert "revoked" in err
    assert witness.all_dead()


def children_of(pid):
    def parent(path):
        try:
            return int(path.read_text().rpartition(")")[2].split()[1])
        except OSError:
            return None

    return [int(path.parent.name) for path in Path("/proc").glob("[0-9]*/stat") if parent(path) == pid]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_program_does_not_run_without_its_watchdog(pools, start, witness):
    pools.create("jobs", 1)
    process = start("run", "jobs", *witness.script(STUBBORN))
    witness.wait_ready()
    (watchdog,) = (pid for pid in children_of(process.pid) if os.getsid(pid) == pid)
    os.kill(watchdog, signal.SIGKILL)
    code, _, err = finish(process)
    assert code == 76
    assert "watchdog" in err
    assert witness.all_dead()


@pytest.mark.skipif(sys.platform != "linux", reason="it needs PID namespaces")
def test_as_a_containers_first_process_it_reaps_orphans_and_obeys_term(pools, start):
    container = ("unshare", "--user", "--map-root-user", "--pid", "--kill-child")
    if subprocess.run([*container, "true"], capture_output=True).returncode:
        pytest.skip("this kernel gives no PID namespace to this user")
    pools.create("jobs", 1, 1)
    script = "orphan=$(true & echo $!); while kill -0 $orphan 2>&-; do sleep 0.05; done; echo $PPID; exec cat"
    holder = start("run", "jobs", "--", "sh", "-c", script, under=container)
    assert holder.stdout.readline() == "1\n"
    waiter = start("run", "jobs", "--", "true", under=container)
    wait_until(lambda: pools.use("jobs") == (1, 1))
    for process in (waiter, holder):
        os.kill(*children_of(process.pid), signal.SIGTERM)
        assert process.wait(30) == 143
    assert pools.use("jobs") == (0, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can do it")
@pytest.mark.parametrize("closing", ["", 'for fd in 4 5 6 7 8 9; do eval "exec $fd<&-"; done; '])
def test_the_program_dies_if_run_and_its_watchdog_are_killed_together(pools, start, witness, closing):
    pools.create("jobs", 1, lease=600)
    process = start("run", "jobs", *witness.script(closing + STUBBORN))
    witness.wait_ready()
    (watchdog,) = (pid for pid in children_of(process.pid) if os.getsid(pid) == pid)
    # Frozen first, so that neither can act on the other's death.
    os.kill(watchdog, signal.SIGSTOP)
    process.kill()
    process.wait(30)
    os.kill(watchdog, signal.SIGKILL)
    wait_until(witness.all_dead)
    assert pools.use("jobs") == (1, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can do it")
@pytest.mark.parametrize(("ending", "code"), [("term", 143), ("kill", -9), ("revoke", 76)])
def test_a_descendant_in_a_group_of_its_own_is_stopped_too(pools, start, witness, ending, code):
    pools.create("jobs", 1, lease=600)
    script = """timeout 60 sh -c 'trap "" TERM; echo $PPID >&3; exec sleep 60'; echo never"""
    process = start("run", "jobs", "--grace", "0.2", *witness.script(script))
    witness.wait_ready()
    if ending == "revoke":
        pools.revoke("jobs")
    else:
        process.terminate() if ending == "term" else process.kill()
    assert process.wait(30) == code
    assert wait_until(witness.all_dead) if ending == "kill" else witness.all_dead()


@pytest.mark.skipif(sys.platform != "linux", reason="it needs setsid")
def test_a_daemon_and_a_child_that_run_inherited_are_left_alone(pools, start):
    pools.create("jobs", 1)
    # Each answers a line from the test, and so proves that it outlived `run`.
    elder = ("sh", "-c", 'exec 8<&0; timeout 60 sh -c "read x; echo elder" <&8 & exec "$@"', "sh")
    daemon = "setsid sh -c 'echo up; exec >&2; read x; echo daemon' <&8 & "
    process = start("run", "jobs", "--", "sh", "-c", f"({daemon}) | head -n 1", under=elder)
    assert process.wait(30) == 0
    assert finish(process, "\n\n") == (0, "up\nelder\n", "daemon\n")


def test_observe_does_not_let_the_program_run_uncounted(pools, start):
    pools.create("jobs", 1, mode="Observe")
    # Redis tells the client the limits, and then fails the call itself as in an outage.
    fail_calls = (
        "from bulkheads.engine.ledger import Ledger\n"
        "from bulkheads.transport.failures import RedisFailure\n"
        "on_reply = Ledger.on_reply\n"
        "Ledger.on_reply = lambda self, batch, reply, now: (\n"
        "    self.fail(RedisFailure('down'), now) if batch.arrivals else on_reply(self, batch, reply, now))\n"
        "import sys; from bulkheads.cli import main; main(sys.argv[4:])"
    )
    process = start("run", "jobs", "--", "echo", "ran", under=(sys.executable, "-c", fail_calls))
    code, out, err = finish(process)
    assert (code, out) == (75, "")
    assert "could not count" in err

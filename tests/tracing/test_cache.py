"""Nothing is compiled twice, and nothing stale is ever served."""

import contextlib
import functools
import os
import subprocess
import sys
from unittest import mock

import jax
import jax.experimental.compilation_cache.compilation_cache
import jax.numpy as jnp
import numpy as np
import pytest
from examples import WORLDS, name

import batchq as bq
from batchq.cli.catalogue import built_in
from batchq.engines.fused import cpu
from batchq.learners import QLearning
from batchq.step.program import trace_program
from batchq.step.step import Rules
from batchq.tracing import cache, compiling

pytestmark = pytest.mark.usefixtures("empty_cache")
PAY = 1.0
PAYS = np.arange(100.0)


class Pays(bq.World):
    n_states, n_actions = 1, 1

    def start(self, chance):
        return 0

    def step(self, state, action, chance):
        return bq.Step(state, self.pay(state))

    def pay(self, state):
        return PAY + jnp.asarray(PAYS)[state]


def reward(world, **options):
    return bq.sweep(world, QLearning(), seeds=1, steps=2, **options).mean_reward.item()


@contextlib.contextmanager
def compilations():
    """Gives a function that counts those by LLVM and by XLA."""
    with (
        mock.patch.object(cpu, "object_code", wraps=cpu.object_code) as by_llvm,
        mock.patch.object(compiling, "jit", wraps=compiling.jit) as by_xla,
    ):
        yield lambda: by_llvm.call_count + by_xla.call_count


def as_in_a_new_process():
    cache._in_memory.clear()


@pytest.fixture
def without_the_cache_of_jax():
    folder = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    jax.experimental.compilation_cache.compilation_cache.reset_cache()
    yield
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.experimental.compilation_cache.compilation_cache.reset_cache()


def random_table(seed):
    random = np.random.default_rng(seed)
    return bq.worlds.from_arrays(random.dirichlet(np.ones(5), (5, 3)), random.random((5, 3)))


def test_other_floats_another_grid_another_budget_and_another_table_compile_nothing():
    run = functools.partial(bq.sweep, threads=1)
    run(random_table(0), QLearning(), seeds=40, steps=10)
    with compilations() as count:
        second = run(random_table(1), QLearning(alpha=[0.3, 0.4], epsilon=[0.2, 1]), seeds=30, steps=70, windows=7)
    assert count() == 0
    as_in_a_new_process()
    learner = QLearning(alpha=[0.3, 0.4], epsilon=[0.2, 1])
    assert second.equals(run(random_table(1), learner, seeds=30, steps=70, windows=7, engine="scan"))


@pytest.mark.parametrize("engine", ["fused", pytest.param("scan", marks=pytest.mark.slow)])
@pytest.mark.usefixtures("without_the_cache_of_jax")
def test_the_folder_serves_a_later_process(engine):
    run = functools.partial(bq.sweep, bq.worlds.Cliff(), bq.learners.DoubleQ(), seeds=3, episodes=4, engine=engine)
    first = run(record={"top": bq.Snapshot(jnp.max)})
    as_in_a_new_process()
    with compilations() as count:
        assert run(record={"top": bq.Snapshot(jnp.max)}).identical(first)
    assert count() == 0
    assert not run(record={"top": bq.Snapshot(jnp.min)}).top.equals(first.top)


@pytest.mark.slow
def test_a_real_second_process_compiles_nothing_and_prints_nothing():
    script = """if True:
        import sys, batchq as bq
        from batchq.engines.fused import cpu
        from batchq.tracing import compiling
        if sys.argv[1] == "second":
            cpu.object_code = compiling.jit = None
        for engine in ("fused", "scan"):
            print(bq.sweep(bq.worlds.Track(), bq.learners.Sarsa(), seeds=5, steps=99, engine=engine).q.sum().item())
    """
    first, second = (
        subprocess.run([sys.executable, "-c", script, which], capture_output=True, text=True, check=True)
        for which in ("first", "second")
    )
    assert first.stdout == second.stdout and second.stderr == ""


@pytest.mark.parametrize("engine", ["fused", pytest.param("scan", marks=pytest.mark.slow)])
def test_an_edited_global_or_array_is_seen(engine, monkeypatch):
    monkeypatch.setitem(globals(), "PAYS", PAYS.copy())
    assert reward(Pays(), engine=engine) == 1
    monkeypatch.setitem(globals(), "PAY", 2.0)
    assert reward(Pays(), engine=engine) == 2
    PAYS[0] = 5
    assert reward(Pays(), engine=engine) == 7


def read_pay():
    return PAY


jitted_pay = jax.jit(read_pay)


def test_an_edited_global_is_seen_in_a_function_whose_trace_jax_remembers(monkeypatch):
    class Remembered(Pays):
        def pay(self, state):
            return jax.lax.cond(state == 0, read_pay, read_pay) + jitted_pay()

    class Learns(QLearning):
        def next_value(self, memory, transition):
            return jitted_pay()

    record = {"sum": bq.Sum(lambda t: jitted_pay()), "read": bq.Snapshot(lambda q: jitted_pay())}
    for pay in (1.0, 2.0):
        monkeypatch.setitem(globals(), "PAY", pay)
        assert bq.solve(Remembered(), gamma=0).start_value == pytest.approx(2 * pay)
        monkeypatch.setitem(globals(), "PAY", pay := pay + 10)
        result = bq.sweep(Remembered(), Learns(alpha=1, gamma=1), seeds=1, steps=1, record=record)
        assert [result[name].item() / pay for name in ("reward", "q", "sum", "read")] == [2, 3, 1, 1]


def test_a_redefined_class_and_a_patched_built_in_are_seen(monkeypatch):
    def defined(pay):
        class Same(Pays):
            def pay(self, state):
                return pay

        return Same()

    assert [reward(defined(pay)) for pay in (3.0, 4.0, 3.0)] == [3, 4, 3]
    assert bq.sweep(defined(3.0), QLearning(alpha=1, gamma=1), seeds=1, steps=2).q.item() == 6
    monkeypatch.setattr(QLearning, "next_value", lambda *_: 10.0)
    assert bq.sweep(defined(3.0), QLearning(alpha=1, gamma=1), seeds=1, steps=2).q.item() == 13


def test_numbers_that_were_computed_from_an_array_field_serve_no_other():
    class Sorted(Pays):
        prices: np.ndarray

        def pay(self, state):
            return jnp.sort(self.prices)[state]

    assert [reward(Sorted(prices=np.arange(100.0)[::-1] + least), engine="fused") for least in (1, 2, 1)] == [1, 2, 1]


@pytest.mark.slow
def test_a_callback_is_never_kept():
    def calling(pay):
        class Calls(Pays):
            def pay(self, state):
                return jax.pure_callback(lambda _: np.float32(pay), np.float32(0), state, vmap_method="sequential")

        return Calls()

    assert [reward(calling(pay)) for pay in (1, 2)] == [1, 2]


def test_code_that_now_draws_by_itself_is_refused_though_it_traces_as_before():
    class Rare(Pays):
        def pay(self, state):
            return super().pay(state) if np.random.rand() < 2 else 0

    reward(Pays())
    with pytest.raises(bq.BatchqError, match="not pure"):
        reward(Rare())


def test_a_refusal_names_the_line_as_it_is_now():
    def reason(blank_lines):
        source = "\n" * blank_lines + "def pay(self, state): return jnp.arctan(1.0 * state)"
        exec(compile(source, "mine.py", "exec"), namespace := {"jnp": jnp})
        with pytest.raises(bq.BatchqError) as refusal:
            reward(type("Mine", (Pays,), {"pay": namespace["pay"]})(), engine="fused")
        return str(refusal.value)

    assert "mine.py:1:" in reason(0) and "mine.py:5:" in reason(4) and "mine.py:1:" in reason(0)


@pytest.mark.parametrize("part", ["get_host_cpu_name", "get_process_triple"])
def test_another_processor_does_not_get_this_one_s_code(part):
    cache.keep("key", "code", saved="code")
    as_in_a_new_process()
    try:
        with mock.patch.object(cache.llvm, part, lambda: "another"):
            cache.surroundings.cache_clear()
            assert cache.find("key", str) is None
    finally:
        cache.surroundings.cache_clear()
    assert cache.find("key", str) == "code"


@pytest.mark.parametrize("damage", ["emptied", "cut short", "one bit", "swapped"])
def test_a_damaged_entry_is_compiled_again(damage, empty_cache):
    reward(Pays())
    files = sorted(empty_cache.iterdir())
    contents = [file.read_bytes() for file in files]
    for file, content, another in zip(files, contents, contents[1:] + contents[:1], strict=True):
        flipped = content[:-9] + bytes([content[-9] ^ 1]) + content[-8:] if len(content) > 8 else b""
        file.write_bytes({"emptied": b"", "cut short": content[:-1], "one bit": flipped, "swapped": another}[damage])
    as_in_a_new_process()
    with compilations() as count:
        assert reward(Pays()) == 1
    assert count() == 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_it_is_private_and_a_folder_that_others_can_write_is_not_used(empty_cache):
    cache.keep("key", "code", saved="code")
    assert [path.stat().st_mode & 0o077 for path in (empty_cache, *empty_cache.iterdir())] == [0, 0]
    empty_cache.chmod(0o777)
    as_in_a_new_process()
    cache.keep("another", "code", saved="code")
    assert cache.find("key", str) is None and len(list(empty_cache.iterdir())) == 1


def test_it_is_bounded_and_drops_what_has_been_unused_for_longest(empty_cache, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 5000)
    monkeypatch.setattr(cache, "MAX_ENTRIES", 3)
    for number in range(10):
        cache.keep(str(number), number, saved=bytes(1000))
        assert len(cache._in_memory) <= 3
        for file in empty_cache.iterdir():
            os.utime(file, (0, file.stat().st_mtime - 10))
        cache._in_memory.pop("0", None)
        assert cache.find("0", len) == 1000
    as_in_a_new_process()
    assert [number for number in range(10) if cache.find(str(number), len)] == [0, 7, 8, 9]


@pytest.mark.parametrize("folder", ["", "a-file/cache"])
def test_without_a_folder_it_is_only_slower(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a-file").touch()
    monkeypatch.setenv("BATCHQ_CACHE_DIR", folder)
    assert reward(Pays()) == 1 and [file.name for file in tmp_path.iterdir()] == ["a-file"]


@pytest.mark.skipif(sys.platform != "linux", reason="each system has its own place")
def test_it_lives_in_the_user_s_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("BATCHQ_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.folder() == tmp_path / "batchq" / "compiled"


@pytest.mark.slow
def test_every_built_in_can_be_kept(x64):
    pairs = [(world, QLearning()) for world in WORLDS]
    pairs += [(bq.worlds.Trap(), learner()) for learner in built_in(bq.Learner).values()]
    unkept = [(name(world), name(x)) for world, x in pairs if not trace_program(world, x, Rules(np.float64)).key]
    assert not unkept

import json

import pytest
import xarray as xr
from examples import Shop

import batchq as bq
from batchq.store.file_store import FileStore

FOR_EVER = 10**14  # steps: a test with this budget passes only if the sweep is refused before it runs


def sweep(out, steps=20, **options):
    return bq.sweep(Shop(), bq.learners.Sarsa(alpha=[0.1, 0.5]), seeds=3, steps=steps, out=out, **options)


def test_a_result_comes_back_whole_and_says_what_made_it(tmp_path):
    result = sweep(tmp_path / "shop é.nc", record=["visits"])
    assert bq.load(tmp_path / "shop é.nc").identical(result)
    with xr.open_dataset(tmp_path / "shop é.nc") as plain:
        assert plain.identical(result)
    assert [path.name for path in tmp_path.iterdir()] == ["shop é.nc"]

    experiment = json.loads(result.attrs["experiment"])
    assert experiment["world"]["class"] == "examples:Shop"
    assert experiment["world"]["fields"]["demand"]["array"] == [0.5, 0.3, 0.2]
    assert experiment["learner"]["fields"]["alpha"]["values"] == [0.1, 0.5]
    assert result.attrs["format_version"] == 2 and "jax" in json.loads(result.attrs["versions"])


@pytest.mark.parametrize("name", ["missing/a.nc", "file/a.nc", ".", "x" * 300, "new/"])
def test_an_unwritable_out_is_refused_before_the_run(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(bq.BatchqError, match=r"^out"):
        sweep(f"{tmp_path}/{name}", FOR_EVER, overwrite=True)


def test_a_file_that_appears_during_the_run_is_kept_and_so_is_the_result(tmp_path, monkeypatch):
    out, keep = tmp_path / "race.nc", FileStore.put
    monkeypatch.setattr(FileStore, "put", lambda *given: (keep(*given), out.write_text("rival")))
    with pytest.raises(bq.BatchqError, match="appeared in the meantime") as raised:
        sweep(out)
    assert out.read_text() == "rival"
    assert raised.value.result.drop_vars("finished").identical(sweep(None))


@pytest.mark.slow
def test_a_large_result_is_written_in_parts_and_opens_lazily(tmp_path, monkeypatch):
    def run(out, seeds):  # tables of two sizes, and both q and v
        learners = [bq.learners.Sarsa(alpha=[0.1, 0.5]), bq.learners.TD0()]
        return bq.sweep(bq.worlds.Track(size=[3, 4]), learners, seeds=seeds, steps=20, windows=2, out=out)

    monkeypatch.setattr("batchq.store.netcdf.EAGER_BYTES", 0)
    monkeypatch.setattr("batchq.store.layout.SLAB_BYTES", 400)
    out, whole = tmp_path / "a.nc", run(None, [7, 1, 9, 4, 2])
    with run(out, [9, 1, 4]) as first, run(out, [7, 1, 9, 4, 2]) as grown:
        assert not grown.q.variable._in_memory and grown.identical(whole)
        assert first.q.equals(whole.q.sel(seed=[9, 1, 4])), "an open result keeps to the file that it came from"
        first.close()
        with pytest.raises(bq.BatchqError, match="has changed since it was opened"):
            first.reward.load()


def test_load_says_what_is_wrong(tmp_path):
    (tmp_path / "text.nc").write_text("hello")
    xr.Dataset().to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    xr.Dataset(attrs={"format_version": 99}).to_netcdf(tmp_path / "future.nc", engine="h5netcdf")
    causes = {"absent": "no file", "text": "cannot be read", "other": "not a batchq result", "future": "version 99"}
    for name, cause in causes.items():
        with pytest.raises(bq.BatchqError, match=cause):
            bq.load(tmp_path / f"{name}.nc")

import json

import pytest
import xarray as xr
from examples import Shop

import batchq as bq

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
    assert result.attrs["format_version"] == 1 and "jax" in json.loads(result.attrs["versions"])


def test_a_file_is_replaced_only_on_request(tmp_path):
    (out := tmp_path / "mine.nc").write_text("precious")
    with pytest.raises(bq.BatchqError, match="exists already"):
        sweep(out, FOR_EVER)
    assert out.read_text() == "precious"
    sweep(out, overwrite=True, keep_q=False)
    assert "q" not in bq.load(out)


@pytest.mark.parametrize("name", ["missing/a.nc", "file/a.nc", ".", "x" * 300, "new/"])
def test_an_unwritable_out_is_refused_before_the_run(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(bq.BatchqError, match=r"^out"):
        sweep(f"{tmp_path}/{name}", FOR_EVER, overwrite=True)


def test_a_file_that_appears_during_the_run_is_kept_and_so_is_the_result(tmp_path):
    out = tmp_path / "race.nc"
    with pytest.raises(bq.BatchqError, match="appeared in the meantime") as raised:
        sweep(out, record={"rival": bq.Snapshot(lambda q: out.write_text("rival"))})
    assert out.read_text() == "rival"
    assert bq.load(next(tmp_path.glob("*.draft"))).identical(raised.value.result)


def test_a_failed_write_loses_neither_the_old_file_nor_the_result(tmp_path):
    resource = pytest.importorskip("resource")
    (out := tmp_path / "old.nc").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    sweep(None)  # so that nothing is left to import, and to cache, under the limit
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(bq.BatchqError, match="cannot write") as raised:
            sweep(out, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    assert (raised.value.result.steps_run == 20).all()


def test_load_says_what_is_wrong(tmp_path):
    (tmp_path / "text.nc").write_text("hello")
    xr.Dataset().to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    xr.Dataset(attrs={"format_version": 99}).to_netcdf(tmp_path / "future.nc", engine="h5netcdf")
    causes = {"absent": "no file", "text": "cannot be read", "other": "not a batchq result", "future": "version 99"}
    for name, cause in causes.items():
        with pytest.raises(bq.BatchqError, match=cause):
            bq.load(tmp_path / f"{name}.nc")

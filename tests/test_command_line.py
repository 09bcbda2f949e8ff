"""`python -m jaxrepro`."""

import pytest

import jaxrepro as repro
from jaxrepro.__main__ import main
from jaxrepro._experiments import linear, logistic


def find_row(output, start):
    (line,) = (line for line in map(str.split, output.splitlines()) if line[: len(start)] == start)
    return line[len(start) :]


@pytest.mark.slow
def test_normal_prints_its_saved_results_beside_the_published_ones(tmp_path, capsys):
    main(["normal", "--replications", "8", "--out", str(tmp_path)])
    output = capsys.readouterr().out
    for study in repro.load_study(tmp_path).studies:
        cells = find_row(output, [*study.method.split(), study.parameter])
        assert (cells[0], cells[3]) == (f"{study.coverage:.3f}", f"{study.mean_width:.3f}")
    assert find_row(output, ["repro,", "Mahalanobis", "sigma"])[2:6:3] == ["0.984", "0.756"]
    assert find_row(output, ["repro,", "targeted", "mu"])[2] == "-"
    assert "bootstrap carries no finite-sample guarantee" in output

    with pytest.raises(SystemExit, match="1"):
        main(["normal", "--key", "1", "--out", str(tmp_path)])
    assert "holds a study that this call cannot extend" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("module", "arguments", "start", "published"),
    [
        (linear, "linear --n 300 --slope 0.2", "bootstrap 2 0.2 300", "0.715"),
        (logistic, "logistic --n 500 --epsilon 1", "dp-ci-erm 1 500", "0.807"),
    ],
)
def test_regression_tables_find_the_published_cell(
    module, arguments, start, published, capsys, monkeypatch
):
    # The repro rows would compile two more searches each, through the code that `normal` runs.
    monkeypatch.setattr(module, "create_repro_methods", lambda bounds: {})
    main([*arguments.split(), "--replications", "8"])
    assert find_row(capsys.readouterr().out, start.split())[2] == published


def test_synthetic_prints_its_table(capsys, monkeypatch):
    monkeypatch.setattr("jaxrepro._experiments.synthetic._SAMPLE_SIZES", (10,))
    monkeypatch.setattr("jaxrepro._experiments.synthetic._COPIES", (1,))
    main(["synthetic", "--replications", "20"])
    assert "over 20 replications" in capsys.readouterr().out


def test_a_bad_option_is_one_line(capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["linear", "--replications", "0"])
    assert capsys.readouterr().err == "error: replications must be at least 1, got 0.\n"

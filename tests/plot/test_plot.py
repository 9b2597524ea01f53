import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from scipy import special

import jaxcop as jc
from tests.cases import KEY, approx, gaussian_rows

matplotlib.use("agg")
HOSTILE = r"$\notacommand{ <b>$"
Z = special.ndtri(gaussian_rows(0.5 + 0.5 * np.eye(3), 400))
DATA = pd.DataFrame({HOSTILE: Z[:, 0], "second": Z[:, 1], "third": Z[:, 2]})
MODEL = jc.specify.vine(
    {(HOSTILE, "second"): 0.5, ("second", "third"): -0.4, (HOSTILE, "third", "second"): 0.2},
    margins=dict.fromkeys(DATA, jc.margins.Normal(0, 1)),
)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "draw",
    [
        lambda: jc.plot.cobweb(DATA.assign(kind=np.where(Z[:, 0] > 0, "a", "b")), scale="natural"),
        lambda: jc.plot.cobwebs({"one": DATA, "two": DATA}, {"second": (90, None)}),
        lambda: jc.plot.contour(
            jc.pairs.Gaussian(0.5), gaussian_rows(0.5, 9), scale="uniform", names=DATA.columns
        ),
        lambda: jc.plot.edges(MODEL),
        lambda: jc.plot.trees(MODEL),
        lambda: jc.plot.belief_net({"b": {HOSTILE: 0.5}}),
        lambda: jc.plot.compare(DATA, MODEL.sample(KEY, 400)),
        lambda: jc.plot.scenarios(jc.scenarios.generate(KEY, DATA, 9)),
        lambda: jc.plot.tau_matrix(DATA),
        lambda: jc.plot.margin(MODEL, DATA, HOSTILE),
        lambda: jc.plot.qq(MODEL, DATA, HOSTILE),
        lambda: jc.plot.pp(MODEL, DATA, HOSTILE),
        lambda: jc.plot.quantile_bands(MODEL, HOSTILE, "second", DATA),
    ],
)
def test_every_picture_shows_a_hostile_name_as_text(draw):
    figure, file = np.ravel(draw())[0].figure, io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, format="svg")
    assert r"$\notacommand{ &lt;b&gt;$" in file.getvalue()


def test_a_conditional_cobweb_keeps_the_whole_samples_ranks():
    ax = plt.subplots()[1]
    assert jc.plot.cobweb(DATA, {"second": (90, None)}, columns=["second", "third"], ax=ax) is ax
    lines, u = np.array(ax.collections[1].get_segments())[..., 1], 100 * jc.pseudo_obs(Z)[:, 1:]
    np.testing.assert_allclose(lines, u[u[:, 0] >= 90])


def test_quantile_bands_follow_the_regression():
    x, median = jc.plot.quantile_bands(MODEL, HOSTILE, "second").lines[0].get_data()
    np.testing.assert_allclose(median, jc.specify.pearson(0.5) * x, atol=0.02)


def test_atoms_are_drawn_by_their_probability():
    ax = jc.plot.margin(jc.margins.Inflated(jc.margins.Exponential(1), [0], [0.4]), np.maximum(Z[:, 0], 0))
    assert ax.figure.axes[1].lines[0].get_xydata().tolist() == [approx([0, 0.4])]

"""Jobs that ask something of a model: conditioning, regression, adaptation, scenarios and checks."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyvinecopulib as pv
from scipy import stats

from bench.data import CORES, SIX, TABLES, draws, factor_rows, random_vine
from bench.jobs import PEER_FAMILIES, Job, libraries

TARGETS = {
    "concrete": "compressive_strength",
    "auto_mpg": "mpg",
    "abalone": "rings",
    "wine_red": "quality",
    "uranium": "U",
}
LEVELS, SPLITS = np.array([0.05, 0.25, 0.5, 0.75, 0.95]), 5


def condition(ours: bool, _: Path, shape: tuple[int, int]) -> Job:
    """10,000 draws given a third of the variables, taken from the end of the sampling order; beside the
    peer's fit of that vine. The score is the effective sample size.
    """
    peer = random_vine(shape[0], SIX)
    if not ours:
        u, kinds = draws(peer, shape[1]), [getattr(pv.BicopFamily, name) for name in PEER_FAMILIES["six"]]
        return lambda: pv.Vinecop.from_data(
            u, controls=pv.FitControlsVinecop(family_set=kinds, num_threads=CORES)
        ), None
    jax, jc = libraries()
    vine, row = jc.interop.from_vinecopulib(peer.to_json()), draws(peer, 1)[0]
    given = {j: row[j] for j in vine.structure.order[::-3]}
    return lambda: vine.condition(given).draw(jax.random.key(0), 10_000), lambda found: found.ess


def rare_event(_: bool, __: Path, shape: tuple[int, int]) -> Job:
    """All variables of an equicorrelated Gaussian vine below 1e-4. The score is the relative error in
    percent.
    """
    (jax, jc), dim = libraries(), shape[0]
    edges = [[jc.pairs.Gaussian(1 / (t + 2))] * (dim - 1 - t) for t in range(dim - 1)]
    vine, box = jc.Vine(jc.Structure.dvine(range(dim)), edges), dict.fromkeys(range(dim), (None, 1e-4))
    return lambda: vine.probability(jax.random.key(0), box), lambda found: 100 * found.stderr / found.value


def cdf(_: bool, __: Path, shape: tuple[int, int], fitted: bool) -> Job:
    """At n draws of a vine with every edge dependent, or of a fit of two trees to 1,000 draws. The score
    is the greatest relative error in percent.
    """
    jc = libraries()[1]
    peer = random_vine(shape[0], SIX)
    u = draws(peer, shape[1] + 1000)
    vine = jc.interop.from_vinecopulib(peer.to_json())
    if fitted:
        with jc.execution("numpy"):
            vine = jc.fit_vine(u[shape[1] :], truncate=2)
    return lambda: vine.cdf_estimate(u[: shape[1]]), lambda found: 100 * np.max(found.stderr / found.value)


def impute(_: bool, __: Path, shape: tuple[int, int], trees: int | str) -> Job:
    """Medians for 5% gaps in a table of common factors, by so many trees. The score is the RMSE."""
    libraries()
    full = stats.norm.ppf(factor_rows(*shape))
    gaps = np.random.default_rng(0).random(full.shape) < 0.05
    table = np.where(gaps, np.nan, full)
    # Fitted elsewhere, so that no program is compiled beforehand.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        model = pool.submit(_fitted, table, trees).result()
    return lambda: model.impute(table), lambda filled: np.sqrt(np.mean((filled - full)[gaps] ** 2))


def _fitted(table: np.ndarray, trees: Any) -> Any:
    return libraries()[1].fit(table, truncate=trees)


def _table(source: str, folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / TABLES[source][0]).select_dtypes("number").drop_duplicates().astype(float)


def regress(ours: bool, folder: Path, source: str, rival: str = "") -> Job:
    """Five splits, each with a quarter held out. The scores are RMSE, pinball loss and the 90% interval's
    cover.

    With a `rival`, that takes jaxcop's side.
    """
    table, target = _table(source, folder), TARGETS[source]
    splits = [
        (part := table.sample(frac=0.75, random_state=seed), table.drop(part.index)) for seed in range(SPLITS)
    ]
    predict = _RIVALS[rival] if rival else _jaxcop if ours else _peer

    def run() -> list[np.ndarray]:
        return [
            predict(a.drop(columns=target).values, a[target].values, b.drop(columns=target).values)
            for a, b in splits
        ]

    def score(found: list[np.ndarray]) -> tuple[float, ...]:
        errors = np.concatenate(
            [b[target].values[:, None] - each for each, (_, b) in zip(found, splits, strict=True)]
        )
        pinball = np.maximum(LEVELS * errors[:, 1:], (LEVELS - 1) * errors[:, 1:]).mean()
        # A whole-number target often lies on an end of its interval, and then counts half.
        cover = np.mean((np.sign(errors[:, 1]) - np.sign(errors[:, -1])) / 2)
        return np.sqrt(np.mean(errors[:, 0] ** 2)), pinball, cover

    return run, score


def _jaxcop(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    libraries()
    from jaxcop.sklearn import VineRegressor

    model = VineRegressor().fit(x, y)
    return np.c_[model.predict(new), model.predict_quantiles(new, LEVELS.tolist())]


def _peer(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    from pyvinecopulib.sklearn import VineRegressor

    return VineRegressor(quantiles=LEVELS, n_jobs=CORES, random_state=0).fit(x, y).predict(new)


def _least_squares(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import LinearRegression

    model = LinearRegression().fit(x, y)
    return model.predict(new)[:, None] + np.r_[0, np.quantile(y - model.predict(x), LEVELS)]


def _boosting(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    from sklearn.ensemble import HistGradientBoostingRegressor as Boosting

    models = [Boosting(), *(Boosting(loss="quantile", quantile=level) for level in LEVELS)]
    return np.column_stack([model.fit(x, y).predict(new) for model in models])


_RIVALS = {"least squares": _least_squares, "boosting": _boosting}


def adapt(_: bool, folder: Path, __: str) -> Job:
    """From white to red wine, with 5% of 1,000 target rows labelled, five times. The scores are the held-out
    NMSE when adapted, and of fits to the source, the target and both.
    """
    (jax, jc), white, red = libraries(), _table("wine_white", folder), _table("wine_red", folder)
    parts = [red.sample(frac=1, random_state=100 + seed).reset_index(drop=True) for seed in range(SPLITS)]
    targets = [part[:1000].assign(quality=part.quality[:50]) for part in parts]

    def score(found: list[Any]) -> np.ndarray:
        errors = []
        for each, target, part in zip(found, targets, parts, strict=True):
            others = (
                jc.fit(rows, target="quality", progress=False)
                for rows in (target, pd.concat([white, target]))
            )
            y = part.quality[1000:].values
            errors.append(
                [
                    np.mean((m.predict(part[1000:], "quality") - y) ** 2) / y.var()
                    for m in (each.model, each.source_model, *others)
                ]
            )
        return np.mean(errors, axis=0)

    return lambda: [jc.adapt(jax.random.key(0), white, target) for target in targets], score


def scenarios(ours: bool, _: Path, shape: tuple[int, int]) -> Job:
    """So many scenarios from 1,000 Gaussian rows with correlation 0.5. The score is 1,000 times the
    deviation.
    """
    dim, size = shape
    rows = (
        np.random.default_rng(0).standard_normal((1000, dim)) @ np.linalg.cholesky(0.5 + 0.5 * np.eye(dim)).T
    )

    def score(values: Any) -> float:
        jax, jc = libraries()
        return 1000 * jc.scenarios.deviation(
            jax.random.key(0), np.asarray(values).argsort(axis=0).argsort(axis=0) + 1, rows
        )

    if ours:
        jax, jc = libraries()
        return lambda: jc.scenarios.generate(jax.random.key(0), rows, size).values, score
    from copula_scengen import ScenarioGenerator

    ScenarioGenerator.model_rebuild(_types_namespace={"pd": pd, "np": np})
    frame = pd.DataFrame(rows).rename(columns=str)
    return lambda: ScenarioGenerator(data=frame).generate(n_scenarios=size), score


def kendall(ours: bool, folder: Path, source: str) -> Job:
    """Beside a loop over `scipy.stats.kendalltau`. The score is the mean over the pairs."""
    x = pd.read_csv(folder / TABLES[source][0]).to_numpy()
    upper = np.triu_indices(x.shape[1], 1)
    if not ours:
        return lambda: [
            stats.kendalltau(x[:, i], x[:, j]).statistic for i, j in zip(*upper, strict=True)
        ], np.mean
    jc = libraries()[1]
    return lambda: jc.diagnostics.kendall(x)[upper], np.mean


def specified(_: bool, __: Path, shape: tuple[int, int], family: str) -> Job:
    """Draws from a vine with a stated correlation on every edge, to compare with "sample mixed"."""
    (jax, jc), (dim, n), rng = libraries(), shape, np.random.default_rng(0)
    correlations = [rng.uniform(0.2, 0.7, dim - 1 - t) / (1 + t) ** 0.7 for t in range(dim - 1)]
    vine = jc.specify.rank_vine(
        jc.Structure.from_matrix(random_vine(dim, SIX).structure.matrix), correlations, family
    )
    return lambda: vine.sample(jax.random.key(0), n).block_until_ready(), None

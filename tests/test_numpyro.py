import runpy
from pathlib import Path

import jax
import numpy as np
import numpyro
import pytest
from numpyro.distributions import biject_to
from numpyro.infer import MCMC, NUTS
from scipy import stats

import jaxcop as jc
from jaxcop import margins, pairs
from jaxcop.numpyro import Distribution
from tests.cases import KEY, approx

PAIR = pairs.Gaussian(0.6)
JOINT = jc.Joint([margins.LogNormal(0, 0.5), margins.Normal(3, 2)], PAIR)
MODELS = {
    "margin": margins.LogNormal(np.array([0.0, 1, 2]), 1),
    "count": margins.Poisson(3),
    "pair": pairs.Gaussian(np.array([0.1, 0.5, 0.9])),
    "vine": jc.Vine(jc.Structure.dvine(range(3)), [[PAIR, PAIR]]),
    "copula": jc.copulas.Gaussian([[1, 0.6], [0.6, 1]]),
    "joint": JOINT,
    "mixed": jc.Joint([margins.Poisson(3), margins.Normal(3, 2)], pairs.Independence()),
}


@pytest.mark.parametrize("name", MODELS)
def test_shapes_supports_and_densities(name):
    model = MODELS[name]
    distribution = jax.tree.map(lambda leaf: leaf, Distribution(model, validate_args=True))
    draws = distribution.sample(KEY, (2, 5))
    assert draws.shape == (2, 5, *model.batch_shape, *distribution.event_shape)
    assert distribution.support(draws).all()
    assert distribution.support.is_discrete == (name in ("count", "mixed"))
    expected = model.log_prob(draws.reshape(10, *draws.shape[2:]))
    np.testing.assert_allclose(distribution.log_prob(draws), expected.reshape(2, 5, *model.batch_shape))
    assert distribution.log_prob(distribution.sample(KEY)).shape == model.batch_shape


@pytest.mark.slow
def test_a_joint_model_serves_as_a_prior():
    assert biject_to(Distribution(JOINT).support)(np.array([-3.0, -3.0])) == approx([np.exp(-3), -3])
    chain = MCMC(
        NUTS(lambda: numpyro.sample("x", Distribution(JOINT))),
        num_warmup=200,
        num_samples=2000,
        progress_bar=False,
    )
    chain.run(KEY)
    x = np.asarray(chain.get_samples()["x"])
    assert np.median(x, axis=0) == approx([1, 3], abs=0.25)
    assert stats.pearsonr(np.log(x[:, 0]), x[:, 1]).statistic == approx(0.6, abs=0.08)


def test_nuts_recovers_a_vines_parameters():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "bayesian.py"))
    with jax.enable_x64(False):
        draws = example["main"]()
    for name, truth in example["TRUTH"].items():
        assert abs(draws[name].mean() - truth) < 3 * draws[name].std() < 0.5


def test_only_models_are_taken():
    with pytest.raises(TypeError, match="must be a jaxcop model"):
        Distribution(stats.norm())

"""Each family from its definition, in mpmath."""

import mpmath as mp


def _joe(u, theta):
    return 1 - (1 - u) ** theta


def _bb8(u, v, theta, delta):
    return (
        1 - (1 - _joe(delta * u, theta) * _joe(delta * v, theta) / _joe(delta, theta)) ** (1 / theta)
    ) / delta


def _norm(x, y, power):
    return (x**power + y**power) ** (1 / power)


def _tawn(u, v, psi1, psi2, theta):
    return u ** (1 - psi1) * v ** (1 - psi2) * mp.exp(-_norm(-psi1 * mp.log(u), -psi2 * mp.log(v), theta))


def _clayton(u, v, theta):
    return (u**-theta + v**-theta - 1) ** (-1 / theta)


def _gumbel(u, v, theta):
    return _tawn(u, v, 1, 1, theta)


CDF = {
    "clayton": _clayton,
    "gumbel": _gumbel,
    "frank": lambda u, v, t: -mp.log(1 + mp.expm1(-t * u) * mp.expm1(-t * v) / mp.expm1(-t)) / t,
    "joe": lambda u, v, t: _bb8(u, v, t, mp.mpf(1)),
    "bb1": lambda u, v, t, d: (1 + _norm(u**-t - 1, v**-t - 1, d)) ** (-1 / t),
    "bb6": lambda u, v, t, d: 1 - (1 - _gumbel(_joe(u, t), _joe(v, t), d)) ** (1 / t),
    "bb7": lambda u, v, t, d: 1 - (1 - _clayton(_joe(u, t), _joe(v, t), d)) ** (1 / t),
    "bb8": _bb8,
    "tawn": _tawn,
}


def values(family, parameters, rotation, u, v):
    """The pdf, the cdf and both h-functions, by differences at 900 digits."""
    with mp.workdps(900):
        u, v, step, parameters = mp.mpf(u), mp.mpf(v), mp.mpf(10) ** -40, [mp.mpf(x) for x in parameters]

        def cdf(u, v):
            plain = lambda a, b: CDF[family](a, b, *parameters)  # noqa: E731
            return {
                0: lambda: plain(u, v),
                90: lambda: v - plain(v, 1 - u),
                180: lambda: u + v - 1 + plain(1 - u, 1 - v),
                270: lambda: u - plain(1 - v, u),
            }[rotation]()

        here, right, up, both = cdf(u, v), cdf(u + step, v), cdf(u, v + step), cdf(u + step, v + step)
        return [
            float(x)
            for x in ((both - right - up + here) / step**2, here, (right - here) / step, (up - here) / step)
        ]

import numba
import numpy as np
import pytest

from flashkernels._runtime.simd import EXP2_CUTOFF, exp2, lanes, load, store


@numba.njit
def powers_of_two(x):
    result = np.empty_like(x)
    for at in range(0, len(x), lanes(x)):
        store(result, at, exp2(load(x, at)))
    return result


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 3e-7), (np.float64, 2e-14)])
def test_exp2_keeps_its_stated_error_and_its_cut_off(dtype, error):
    x = np.linspace(EXP2_CUTOFF, 0, 1 << 18).astype(dtype)
    np.testing.assert_allclose(powers_of_two(x), np.exp2(x.astype(np.float64)), rtol=error)
    ends = np.resize([0, EXP2_CUTOFF - 0.01, -127, -1023, -1e30, -np.inf, np.nan], 64).astype(dtype)
    np.testing.assert_array_equal(powers_of_two(ends), ends == 0)

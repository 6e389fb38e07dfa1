import platform

import pytest

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs AVX2")]

from bench.int8.layer import RoundedLinear  # noqa: E402


@pytest.mark.parametrize("outlier", [0, 1000])
@pytest.mark.parametrize("tokens", [1, 2, 3, 4, 5, 6, 131])
def test_a_rounded_layer_is_within_three_percent_of_the_exact_one(tokens, outlier):
    torch.manual_seed(0)
    weight, x = torch.randn(48, 2048), torch.randn(tokens, 2048)
    weight[:, 7] += outlier
    x[:, 7] += outlier
    exact = x @ weight.T
    assert (RoundedLinear(weight)(x) - exact).norm() < 0.03 * exact.norm()


@pytest.mark.parametrize("shape", [(16, 576), (16, 64), (20, 128)])
def test_a_shape_that_the_kernel_cannot_take_is_refused(shape):
    with pytest.raises(ValueError, match="cannot be rounded"):
        RoundedLinear(torch.zeros(shape))

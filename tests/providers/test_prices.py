import pytest
from genai_prices import Usage, calc_price
from hypothesis import given
from hypothesis import strategies as st

from langgraph_ctx import ContextError
from langgraph_ctx.providers.prices import Prices, Rates, Tokens

TOKENS = Tokens(input=10_000, output=100, cache_read=6_000, cache_write=1_000)
NOW = 1.8e9


@pytest.mark.parametrize(("given", "micro"), [("3,15,0.3,3.75", 16_050), ("$3, $15", 31_500), ("3,15,0", 13_500)])
def test_the_users_own_prices(given, micro):
    assert Prices(Rates.parse(given)).cost(TOKENS, None, NOW) == pytest.approx(micro / 1e6)


@pytest.mark.parametrize("name", ["claude-sonnet-4-5", "anthropic:claude-sonnet-4-5"])
def test_a_known_model_is_priced_by_the_library(name):
    usage = Usage(input_tokens=10_000, output_tokens=100, cache_read_tokens=6_000, cache_write_tokens=1_000)
    prices = Prices()
    assert prices.cost(TOKENS, name, NOW) == pytest.approx(float(calc_price(usage, "claude-sonnet-4-5").total_price))
    assert "anthropic:claude-sonnet-4-5 from genai-prices" in prices.source()
    assert prices.cost(Tokens(10, 0, 50, 50), name, NOW) > 0  # usage that does not add up


def test_an_unknown_model_has_no_cost_unless_the_user_named_it():
    prices = Prices()
    assert prices.cost(TOKENS, "homegrown:7b", NOW) is None
    assert "No price is known for homegrown:7b" in prices.source()
    with pytest.raises(ContextError, match="does not know the model 'homegrown'"):
        Prices(model="homegrown")


@given(st.text("0123456789.,-$enaif ", max_size=16))
def test_any_text_gives_usable_rates_or_a_plain_error(text):
    try:
        assert all(0 <= rate <= 1e9 for rate in Rates.parse(text))
    except ContextError as error:
        assert "INPUT,OUTPUT" in str(error)

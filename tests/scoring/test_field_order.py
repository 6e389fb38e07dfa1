import json

from hypothesis import given, settings
from hypothesis import strategies as st

from kppo_async import task_from_rows
from kppo_async.scoring.field_order import usual_order


@settings(derandomize=True, max_examples=50)
@given(st.permutations("abcdef"), st.lists(st.sets(st.sampled_from("abcdef")), max_size=8))
def test_an_order_that_fits_every_object_is_found(truth, subsets):
    objects = [dict.fromkeys(name for name in truth if name in each) for each in subsets]
    order = usual_order(objects)
    assert sorted(order) == sorted(set().union(*subsets))
    assert all(list(each) == sorted(each, key=order.index) for each in objects)


def test_every_answer_has_the_commonest_order_which_the_schema_forces():
    rare = '{"stops": [{"day": 1.10, "town": "Ely"}], "who": "Bo"}'
    usual = '{"who": "Al", "stops": [{"town": "Rye", "day": 2}]}'
    task = task_from_rows([{"question": f"Trip {n}", "answer": usual if n % 4 else rare} for n in range(40)])
    assert list(json.loads(task.kind.ask(()).schema)["properties"]) == ["who", "stops"]
    answers = {row.answer for row in (*task.train, *task.validation, *task.test)}
    assert answers == {usual, '{"who": "Bo", "stops": [{"town": "Ely", "day": 1.10}]}'}

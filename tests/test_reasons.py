import pickle

from nbdispatch import reasons
from nbdispatch.reasons import Refusal


def test_a_filled_reason_is_one_object_with_its_rows_code_and_advice():
    missing = reasons.MISSING("dask")
    assert missing is reasons.MISSING("dask") is not reasons.MISSING("toy")
    assert (str(missing), missing.code, missing.row) == ("dask is missing", "missing", reasons.MISSING)
    assert missing.advice == reasons.MISSING.advice != ""


def test_a_users_text_stays_text():
    assert reasons.RULE("{0} or {x}").text == "{0} or {x}"


def test_a_refusal_comes_back_whole_from_another_process():
    for reason in reasons.SMALL, reasons.MISSING("dask"):
        assert pickle.loads(pickle.dumps(Refusal(reason))).reason is reason


def test_the_summary_gives_a_slow_fallbacks_advice(notebook):
    notebook.run("x = np.linspace(0, 1, 4_000_000)")
    summary = notebook.run("%%dispatch fused\nfor _ in range(5): y = np.sin(x, dtype=float)").summary
    assert f"{reasons.ARGUMENTS}. {reasons.ARGUMENTS.advice}" in summary

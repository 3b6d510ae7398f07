"""The summary that ends a dispatched cell."""


def test_the_summary_names_what_fell_back_in_both_forms(arrays):
    ran = arrays.run("%%dispatch fused\ny = np.unique(x * 2)")
    for form in ran.summaries[0].values():
        assert "Fell back to NumPy: unique (the fused engine has no loop for this op)" in form
    assert "fused" in ran.summary and "(1 op)" in ran.summary and ran.printed == ""


def test_the_summary_keeps_a_users_text_as_text(arrays):
    arrays.run("import functools\nf = lambda: x")
    html = arrays.run("%%dispatch\nfunctools.cache(f)").summaries[0]["text/html"]
    assert "&lt;lambda&gt;" in html and "<lambda>" not in html


def test_no_advice_about_a_function_that_is_only_compiled_or_stored(notebook):
    notebook.run("import functools, inspect, numba\ndef f(v): return v * 2")
    assert (
        "nd.dispatch"
        not in notebook.run("%%dispatch\nnumba.njit(f), inspect.getsource(f), functools.wraps(f);").summary
    )

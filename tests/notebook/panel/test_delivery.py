"""Messages that reach a real kernel while a cell runs."""

import sys
import threading
import types

import ipykernel
import pytest
from jupyter_client import KernelManager

from nbdispatch.notebook.threads import import_alone

SET_UP = """%load_ext nbdispatch
%reload_ext nbdispatch
import ipywidgets, nbdispatch as nd
from tests.notebook.panel.reading import find
panel, other = nd.panel(), ipywidgets.IntSlider()
print(find(panel, "auto").model_id, other.model_id)"""


@pytest.fixture
def client(pytestconfig):
    manager = KernelManager()
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=pytestconfig.rootpath)
    client = manager.client()
    client.start_channels()
    try:
        client.wait_for_ready(120)
        yield client
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_only_the_panels_messages_overtake_a_cell(client):
    def heard(request, kind):
        while True:
            message = client.get_iopub_msg(timeout=120)
            if message["parent_header"].get("msg_id") == request and message["msg_type"] == kind:
                return message["content"]

    def printed(request):
        text = ""
        while not text.endswith("\n"):
            text += heard(request, "stream")["text"]
        return text.split()

    def change(comm_id, **state):
        data = {"method": "update", "state": state, "buffer_paths": []}
        message = client.session.msg("comm_msg", {"comm_id": comm_id, "data": data})
        client.shell_channel.send(message)
        return message["header"]["msg_id"]

    is_direct = ipykernel.version_info[0] >= 7
    policies, slider = printed(client.execute(SET_UP))
    cell = client.execute("input(); print(nd.get_policy(), other.value)", allow_stdin=True)
    client.get_stdin_msg(timeout=120)
    change(slider, value=5)
    click = change(policies, index=0)
    if is_direct:
        assert [heard(click, "status")["execution_state"] for _ in range(2)] == ["idle", "busy"]
    client.input("")
    assert printed(cell) == ["numpy" if is_direct else "auto", "0"]
    leave = "print(nd.get_policy(), other.value); panel.close()\n%unload_ext nbdispatch"
    assert printed(client.execute(leave)) == ["numpy", "5"]
    wait = "import threading; [t.join() for t in threading.enumerate() if 'nbdispatch' in t.name]; print(1)"
    assert printed(client.execute(wait)) == ["1"]


def test_an_import_waits_for_another_threads(tmp_path, monkeypatch):
    log = types.SimpleNamespace(order=[], begun=threading.Event(), go_on=threading.Event())
    (tmp_path / "cells_own.py").write_text(
        "import log; log.begun.set(); log.go_on.wait(60); log.order += [1]"
    )
    (tmp_path / "panels_own.py").write_text("import log; log.order += [2]")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "log", log)
    monkeypatch.setattr(
        "nbdispatch.notebook.threads.time", types.SimpleNamespace(sleep=lambda _: log.go_on.set())
    )
    cell = threading.Thread(target=__import__, args=("cells_own",))
    cell.start()
    log.begun.wait(60)
    import_alone("panels_own")
    log.go_on.set()
    cell.join()
    assert log.order == [1, 2]

"""A real JupyterLab on localhost, and a browser page that drives it."""

import itertools
import json
import os
import re
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[3]
PATIENCE = 60
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
    "docmanager-extension/plugin": {"autosave": False},
}
serials = itertools.count()
expect.set_options(timeout=PATIENCE * 1000)


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def add_kernel(home, name, language, *flags):
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", *flags]
    spec = {"argv": argv, "display_name": name, "language": language}
    write_json(home / "data" / "kernels" / name / "kernel.json", spec)


@contextmanager
def server(home):
    """Gives the address. Nothing of the user's own Jupyter set-up is read or written."""
    for plugin, values in SETTINGS.items():
        write_json(home / "config/lab/user-settings/@jupyterlab" / f"{plugin}.jupyterlab-settings", values)
    add_kernel(home, "python3", "python")
    add_kernel(home, "foreign", "cobol")
    deaf = "import nbdispatch.notebook.delivery as d; d._NEEDED += ('what_ipykernel_6_lacks',); del d"
    add_kernel(home, "in-turn", "python", f"--IPKernelApp.exec_lines={deaf}")
    hide = "import sys; sys.modules['nbdispatch'] = None"
    add_kernel(home, "bare", "python", f"--IPKernelApp.exec_lines={hide}")
    (home / "notebooks").mkdir()
    folders = {f"JUPYTER_{name.upper()}_DIR": str(home / name) for name in ("config", "data", "runtime")}
    env = os.environ | folders | {"PYTHONPATH": str(ROOT), "IPYTHONDIR": str(home / "ipython")}
    env.pop("MPLBACKEND", None)
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--expose-app-in-browser",
        "--ServerApp.jpserver_extensions=jupyter_lsp=False",
        "--LabApp.extension_manager=readonly",
        f"--IdentityProvider.token={secrets.token_hex()}",
    ]
    with (home / "log").open("w") as log:
        command = [sys.executable, "-m", "jupyterlab", *options]
        process = subprocess.Popen(command, cwd=home / "notebooks", env=env, stdout=log, stderr=log)
    try:
        deadline, info = time.monotonic() + PATIENCE, home / "runtime" / f"jpserver-{process.pid}.json"
        while "is running at" not in (home / "log").read_text():
            assert process.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
            time.sleep(0.1)
        yield "{url}lab?token={token}".format_map(json.loads(info.read_text()))
    finally:
        process.terminate()
        process.wait()


@contextmanager
def running_lab(home, chromium, **page_options):
    with server(home) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_context(**{"viewport": {"width": 1300, "height": 1000}, **page_options}).new_page()
        page.set_default_timeout(PATIENCE * 1000)
        page.goto(address)
        page.wait_for_function("window.jupyterapp")
        page.evaluate("jupyterapp.restored.then(() => jupyterapp.shell.collapseLeft())")
        yield Lab(page, home / "notebooks")
        browser.close()


class Lab:
    def __init__(self, page, folder):
        self.page, self.folder = page, folder
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(error.message))
        self.sidebar = page.locator("#nbdispatch-sidebar")

    @property
    def notebook(self):
        return self.page.locator(f"[id='{self.current('return panel.id')}']")

    def command(self, name, **args):
        self.current(f"await jupyterapp.commands.execute({name!r}, {json.dumps(args)})")

    def current(self, script):
        """Run a script on `panel`, the current notebook. A dialog would make it wait for ever."""
        work = f"(async panel => {{ {script} }})(jupyterapp.shell.currentWidget)"
        alarm = f"new Promise((_, fail) => setTimeout(fail, {PATIENCE * 1000}, new Error('timed out')))"
        return self.page.evaluate(f"Promise.race([{work}, {alarm}])")

    def open(self, *cells, kernel="python3"):
        name = f"notebook{next(serials)}.ipynb"
        metadata = {"kernelspec": {"name": kernel, "display_name": kernel}}
        code = list(map(nbformat.v4.new_code_cell, cells))
        nbformat.write(nbformat.v4.new_notebook(cells=code, metadata=metadata), self.folder / name)
        self.command("docmanager:open", path=name)
        self.page.wait_for_function(f"jupyterapp.shell.currentWidget?.context?.path === {name!r}")
        self.current("await panel.sessionContext.ready; await panel.sessionContext.session.kernel.info")
        return name

    def close_all(self):
        self.page.evaluate("""async () => {
            [...jupyterapp.shell.widgets('main')].filter(w => w.context).forEach(w => w.dispose());
            await jupyterapp.serviceManager.sessions.shutdownAll();
            jupyterapp.shell.collapseRight();
        }""")

    def cell(self, index):
        return self.notebook.locator(".jp-CodeCell").nth(index)

    def output(self, index):
        return self.cell(index).locator(".jp-OutputArea").first

    def summary(self, index):
        """The line that unfolds the report under a cell."""
        return self.output(index).locator(".nbdispatch-summary").locator("summary, [role=button]").first

    def backends(self, index):
        """Those that the report under a cell names in its one line."""
        line = self.summary(index)
        expect(line).to_be_attached()
        return set(re.findall(r"[●■▼▲△◆]\s*([a-z]+)", line.text_content()))

    def sources(self):
        return self.current("return [...panel.model.cells].map(cell => cell.sharedModel.getSource())")

    def select(self, index):
        self.current(f"panel.content.activeCellIndex = {index}")

    def start(self, index):
        self.select(index)
        self.current("jupyterapp.commands.execute('notebook:run-cell')")

    def run(self, *indices):
        for index in indices:
            self.select(index)
            self.command("notebook:run-cell")
            errors = self.output(index).locator('[data-mime-type="application/vnd.jupyter.error"]')
            assert not errors.all_inner_texts()

    def stop(self):
        """End a cell that runs `UNTIL_TOLD`."""
        (self.folder / "stop").touch()

    def is_running(self, index):
        return self.cell(index).locator(".jp-InputPrompt").text_content() == "[*]:"

    def restart(self):
        self.current("await panel.sessionContext.restartKernel()")

    def theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {name}")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

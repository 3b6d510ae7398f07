/** Add or remove the `%%dispatch` header of a notebook's selected cells. */

import type { Cell } from '@jupyterlab/cells';
import type { Notebook } from '@jupyterlab/notebook';

// As in the kernel, blank lines, comments and the magics that run Python may come first.
const HEADER =
  /^((?:[ \t]*(?:#.*|%%(?:time|timeit|capture)\b.*)?\r?\n)*)[ \t]*%%dispatch(?![^\s#]).*(?:\r?\n)?/i;
const LOADS = /^[ \t]*%(?:re)?load_ext[ \t]+nbdispatch\b/m;

function source(cell: Cell): string {
  return cell.model.sharedModel.getSource();
}

export function selected(notebook: Notebook, withHeader: boolean): Cell[] {
  return notebook.widgets.filter(
    (cell) =>
      cell.model.type === 'code' &&
      notebook.isSelectedOrActive(cell) &&
      HEADER.test(source(cell)) === withHeader,
  );
}

export function addHeaders(notebook: Notebook): void {
  for (const cell of selected(notebook, false)) {
    cell.model.sharedModel.updateSource(0, 0, '%%dispatch\n');
  }
  // Without this, the notebook would fail at its first header after a restart.
  if (!notebook.widgets.some((cell) => LOADS.test(source(cell)))) {
    const active = notebook.activeCellIndex;
    notebook.model?.sharedModel.insertCell(0, { cell_type: 'code', source: '%load_ext nbdispatch' });
    notebook.activeCellIndex = active + 1;
  }
}

export function removeHeaders(notebook: Notebook): void {
  for (const cell of selected(notebook, true)) {
    const [whole, before] = HEADER.exec(source(cell))!;
    cell.model.sharedModel.updateSource(before.length, whole.length, '');
  }
}

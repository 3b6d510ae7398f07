/** Add or remove the `%%dispatch` header of a notebook's selected cells. */

import type { Cell } from '@jupyterlab/cells';
import type { Notebook } from '@jupyterlab/notebook';

import { asOneStep } from './undo';

// As in the kernel, blank lines, comments and the magics that run Python may come first.
const HEADER =
  /^((?:[ \t]*(?:#.*|%%(?:time|timeit|capture)\b.*)?\r?\n)*)[ \t]*%%dispatch(?![^\s#]).*(?:\r?\n)?/i;
const LOADS = /^%(?:re)?load_ext[ \t]+nbdispatch[ \t]*(?:#.*)?$/m;
const CELL_MAGIC = /^\s*%%/;

function source(cell: Cell): string {
  return cell.model.sharedModel.getSource();
}

function hasHeader(cell: Cell): boolean {
  return cell.model.type === 'code' && HEADER.test(source(cell));
}

function loads(cell: Cell): boolean {
  const code = source(cell).trimStart();
  return cell.model.type === 'code' && LOADS.test(code) && !CELL_MAGIC.test(code) && !hasHeader(cell);
}

/** The selected cells that can lose their header, or get one. A cell that loads nbdispatch cannot. */
export function selected(notebook: Notebook, withHeader: boolean): Cell[] {
  return notebook.widgets.filter(
    (cell) =>
      cell.model.type === 'code' &&
      notebook.isSelectedOrActive(cell) &&
      cell.model.getMetadata('editable') !== false &&
      hasHeader(cell) === withHeader &&
      !loads(cell),
  );
}

export function addHeaders(notebook: Notebook): void {
  const cells = selected(notebook, false);
  const active = notebook.activeCell;
  asOneStep(notebook, cells, () => {
    for (const cell of cells) {
      cell.model.sharedModel.updateSource(0, 0, '%%dispatch\n');
    }
    // Without this, the notebook would fail at its first header after a restart. It goes no higher than
    // it must, since the cells above may install nbdispatch, or set variables that NumPy reads on import.
    const first = notebook.widgets.findIndex(hasHeader);
    if (first >= 0 && !notebook.widgets.slice(0, first).some(loads)) {
      notebook.model?.sharedModel.insertCell(first, { cell_type: 'code', source: '%load_ext nbdispatch' });
    }
  });
  notebook.activeCellIndex = notebook.widgets.findIndex((cell) => cell === active);
}

export function removeHeaders(notebook: Notebook): void {
  const cells = selected(notebook, true);
  asOneStep(notebook, cells, () => {
    for (const cell of cells) {
      const [whole, before] = HEADER.exec(source(cell))!;
      cell.model.sharedModel.updateSource(before.length, whole.length, '');
    }
  });
}

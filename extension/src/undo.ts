/** Make an edit of several cells one step to undo. */

import type { Cell } from '@jupyterlab/cells';
import type { Notebook } from '@jupyterlab/notebook';

/** What is used of Yjs's UndoManager. */
interface IHistory {
  scope: unknown[];
  trackedOrigins: Set<unknown>;
  addToScope(scope: unknown[]): void;
  stopCapturing(): void;
}

function historyOf(model: object): IHistory | null {
  return (model as { undoManager?: IHistory | null }).undoManager ?? null;
}

/** "Undo Cell Operation" uses the notebook's history, and "Undo" the active cell's. All get the step. */
export function asOneStep(notebook: Notebook, cells: Cell[], edit: () => void): void {
  const shared = notebook.model!.sharedModel;
  const whole = historyOf(shared)!;
  const own = [...cells, notebook.activeCell!]
    .flatMap((cell) => historyOf(cell.model.sharedModel) ?? [])
    .filter((history) => history !== whole);
  for (const history of own) {
    history.addToScope(whole.scope);
    history.trackedOrigins.add(shared);
  }
  const cut = () => [whole, ...own].forEach((history) => history.stopCapturing());
  cut();
  try {
    shared.transact(edit);
  } finally {
    cut();
    own.forEach((history) => history.trackedOrigins.delete(shared));
  }
}

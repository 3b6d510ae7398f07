/** The active notebook's panel, in the sidebar. */

import type { NotebookPanel } from '@jupyterlab/notebook';
import { MimeModel } from '@jupyterlab/rendermime';
import { Panel, Widget } from '@lumino/widgets';

import type { Link } from './kernel';

const WIDGET = 'application/vnd.jupyter.widget-view+json';

function message(text: string, action?: { label: string; run: () => void }): Widget {
  const widget = new Widget();
  widget.addClass('nbdispatch-message');
  widget.node.append(Object.assign(document.createElement('p'), { textContent: text }));
  if (action) {
    const className = 'jp-mod-styled jp-mod-accept';
    const properties = { className, textContent: action.label, onclick: action.run };
    widget.node.append(Object.assign(document.createElement('button'), properties));
  }
  return widget;
}

export class Sidebar extends Panel {
  private active: { notebook: NotebookPanel; link: Link } | null = null;
  /** What the content was made for. It is kept while that holds, so its tab and its search stay. */
  private key = '';

  constructor() {
    super();
    this.id = 'nbdispatch-sidebar';
    this.title.caption = 'nbdispatch';
  }

  follow(active: { notebook: NotebookPanel; link: Link } | null): void {
    this.active?.link.changed.disconnect(this.update, this);
    this.active = active;
    active?.link.changed.connect(this.update, this);
    this.update();
  }

  protected override onAfterShow(): void {
    this.update();
  }

  protected override onUpdateRequest(): void {
    const { notebook, link } = this.active ?? {};
    const key = [notebook?.id, link?.generation, link?.state.kind].join();
    if (!this.isVisible || key === this.key) {
      return;
    }
    this.key = key;
    if (!notebook || !link) {
      this.place(message('Open a notebook to see where its array work runs.'));
    } else if (link.state.kind === 'absent') {
      this.place(message('The panel needs a running Python kernel that has nbdispatch installed.'));
    } else if (link.state.kind === 'installed') {
      const run = () => void link.load().catch((error: Error) => this.place(message(error.message)));
      this.place(message('Run %load_ext nbdispatch in this notebook, or:', { label: 'Load it now', run }));
    } else {
      this.place(message('Waiting for the kernel…'));
      void render(notebook, link)
        .catch((error: Error) => message(`The panel did not open: ${error.message}`))
        .then((content) => (key === this.key ? this.place(content) : content.dispose()));
    }
  }

  private place(content: Widget): void {
    [...this.widgets].forEach((widget) => widget.dispose());
    this.addWidget(content);
  }
}

async function render(notebook: NotebookPanel, link: Link): Promise<Widget> {
  const data = await link.panel();
  if (!data) {
    throw new Error('the kernel did not answer');
  }
  const renderer = notebook.content.rendermime.createRenderer(WIDGET);
  await renderer.renderModel(new MimeModel({ data, trusted: true }));
  return renderer;
}

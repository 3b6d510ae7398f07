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
  /**
   * Each notebook's content, with what it was made for. It is kept while that holds, since a busy kernel
   * may not answer again.
   */
  private readonly contents = new Map<NotebookPanel | undefined, { key: string; widget: Widget }>();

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
    const key = [link?.generation, link?.state.kind].join();
    if (this.isVisible && key !== this.contents.get(notebook)?.key) {
      this.fill(notebook, link, key);
    }
    this.contents.forEach(({ widget }, owner) => widget.setHidden(owner !== notebook));
  }

  private fill(notebook: NotebookPanel | undefined, link: Link | undefined, key: string): void {
    const place = (widget: Widget) => {
      this.contents.get(notebook)?.widget.dispose();
      this.contents.set(notebook, { key, widget });
      widget.setHidden(notebook !== this.active?.notebook);
      this.addWidget(widget);
    };
    const placeLater = (widget: Widget) =>
      key === this.contents.get(notebook)?.key ? place(widget) : widget.dispose();
    notebook?.disposed.connect(this.drop, this);
    if (!notebook || !link) {
      place(message('Open a notebook to see where its array work runs.'));
    } else if (link.state.kind === 'absent') {
      place(message('The panel needs a running Python kernel that has nbdispatch installed.'));
    } else if (link.state.kind === 'installed') {
      const run = () => void link.load().catch((error: Error) => placeLater(message(error.message)));
      place(message('Run %load_ext nbdispatch in this notebook, or:', { label: 'Load it now', run }));
    } else {
      place(message('Waiting for the kernel…'));
      void render(notebook, link)
        .catch((error: Error) => message(`The panel did not open: ${error.message}`))
        .then(placeLater);
    }
  }

  private drop(notebook: NotebookPanel): void {
    this.contents.get(notebook)?.widget.dispose();
    this.contents.delete(notebook);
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

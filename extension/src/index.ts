/** nbdispatch in JupyterLab: a policy picker, the panel in the sidebar, and commands for cell headers. */

import { ILayoutRestorer, type JupyterFrontEnd, type JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette, showErrorMessage } from '@jupyterlab/apputils';
import { INotebookTracker, type NotebookPanel } from '@jupyterlab/notebook';
import { LabIcon } from '@jupyterlab/ui-components';

import { addHeaders, removeHeaders, selected } from './headers';
import { Link } from './kernel';
import { Picker } from './picker';
import { Sidebar } from './sidebar';

const icon = new LabIcon({
  name: 'nbdispatch:icon',
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24"><g class="jp-icon3" fill="#616161">
    <path d="M3 4h12v4H3zM16 4h5v4h-5zM3 10h8v4H3zM12 10h4v4h-4zM3 16h6v4H3z"/></g></svg>`,
});

const links = new WeakMap<NotebookPanel, Link>();

function linkOf(notebook: NotebookPanel): Link {
  const link = links.get(notebook) ?? new Link(notebook.sessionContext);
  links.set(notebook, link);
  return link;
}

function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  palette: ICommandPalette | null,
  restorer: ILayoutRestorer | null,
): void {
  app.docRegistry.addWidgetExtension('Notebook', {
    createNew(notebook: NotebookPanel) {
      const picker = new Picker(linkOf(notebook), () => notebook.content.activate());
      notebook.toolbar.insertAfter('cellType', 'nbdispatch', picker);
      return picker;
    },
  });

  const sidebar = new Sidebar();
  sidebar.title.icon = icon;
  app.shell.add(sidebar, 'right', { rank: 200 });
  restorer?.add(sidebar, sidebar.id);
  notebooks.currentChanged.connect((_, notebook) => {
    sidebar.follow(notebook && { notebook, link: linkOf(notebook) });
  });

  const hasCells = (withHeader: boolean) => {
    const notebook = notebooks.currentWidget;
    return (
      !!notebook && notebook === app.shell.currentWidget && selected(notebook.content, withHeader).length > 0
    );
  };
  const commands = {
    'nbdispatch:show-panel': {
      label: 'Show the Dispatch Panel',
      execute: () => app.shell.activateById(sidebar.id),
    },
    'nbdispatch:add-header': {
      label: 'Add %%dispatch to Selected Cells',
      isEnabled: () => hasCells(false) && linkOf(notebooks.currentWidget!).state.kind !== 'absent',
      execute: () => {
        const notebook = notebooks.currentWidget!;
        addHeaders(notebook.content);
        linkOf(notebook)
          .load()
          .catch((error: Error) => showErrorMessage('nbdispatch did not load', error));
      },
    },
    'nbdispatch:remove-header': {
      label: 'Remove %%dispatch from Selected Cells',
      isEnabled: () => hasCells(true),
      execute: () => removeHeaders(notebooks.currentWidget!.content),
    },
  };
  for (const [command, options] of Object.entries(commands)) {
    app.commands.addCommand(command, options);
    palette?.addItem({ command, category: 'nbdispatch' });
  }
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: 'jupyterlab-nbdispatch:plugin',
  description: 'A policy picker, a sidebar panel and cell commands for nbdispatch.',
  autoStart: true,
  requires: [INotebookTracker],
  optional: [ICommandPalette, ILayoutRestorer],
  activate,
};

export default plugin;

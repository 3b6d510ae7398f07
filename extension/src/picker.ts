/** The policy picker in a notebook's toolbar. */

import { showErrorMessage } from '@jupyterlab/apputils';
import { Widget } from '@lumino/widgets';

import type { Link } from './kernel';

const POLICIES = ['numpy', 'fused', 'gpu', 'auto', 'dask'];

export class Picker extends Widget {
  private readonly select = document.createElement('select');
  /** Asked for, and not yet acknowledged by the kernel. */
  private wanted: string | null = null;

  constructor(
    private readonly link: Link,
    returnFocus: () => void,
  ) {
    super();
    this.addClass('nbdispatch-picker');
    this.select.title = 'The policy of %%dispatch cells that name none';
    this.select.setAttribute('aria-label', 'Dispatch policy');
    this.select.addEventListener('change', () => {
      void this.choose(this.select.value);
      returnFocus();
    });
    this.node.append(this.select);
    link.changed.connect(this.draw, this);
    this.draw();
  }

  private async choose(policy: string): Promise<void> {
    this.wanted = policy;
    this.draw();
    try {
      await this.link.choose(policy);
    } catch (error) {
      void showErrorMessage('The policy was not changed', error as Error);
    }
    if (this.wanted === policy) {
      this.wanted = null;
    }
    this.draw();
  }

  private draw(): void {
    const { state } = this.link;
    const shown = this.wanted ?? (state.kind === 'loaded' ? state.policy : '');
    const options = [...new Set([...POLICIES, shown])].map((policy) => {
      const remark = policy === this.wanted ? ' (waiting)' : '';
      const option = new Option(
        `Dispatch: ${policy || 'not loaded'}${remark}`,
        policy,
        false,
        policy === shown,
      );
      option.disabled = !policy;
      return option;
    });
    this.select.replaceChildren(...options);
    this.setHidden(state.kind === 'absent');
  }
}

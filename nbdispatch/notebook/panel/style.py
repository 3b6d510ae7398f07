"""The panel's style sheet. It takes its colours from the notebook's theme."""

from nbdispatch.report import style
from nbdispatch.runtime.policy.names import NAMES

_RULES = """
.nbd .chart{display:grid;grid-template-columns:6.6em minmax(0,1fr) 8em;gap:0 8px;
 line-height:20px;font-size:12px}
.nbd .chart div div{height:20px;white-space:nowrap;overflow:hidden;text-overflow:ellipsis}
.nbd .chart .names{text-align:right}
.nbd .chart svg{display:block;width:100%;height:100%}
.nbd .chart .marks{position:relative;border-left:1px solid #8888}
.nbd .chart .marks svg{position:absolute}
.nbd .chart .axis{grid-column:2;display:flex;justify-content:space-between;border-top:1px solid #8888}
@container (max-width:420px){.nbd .chart{grid-template-columns:6.6em minmax(0,1fr) 7em;gap:0 4px;
 font-size:11px}}
.nbd .heading{display:flex;flex-wrap:wrap;gap:0 1em;margin:8px 0 4px}
.nbdispatch-panel{max-width:820px;container-type:inline-size;width:100%;box-sizing:border-box;
 color:var(--jp-ui-font-color1)}
.nbdispatch-panel .sheet{display:none}
.nbdispatch-panel .widget-box{overflow:visible;min-width:0}
.nbdispatch-panel .widget-html{min-width:0;color:inherit}
.nbdispatch-panel .widget-html>.widget-html-content{line-height:1.45;min-width:0}
.nbdispatch-panel .row{flex-wrap:wrap;align-items:center;gap:2px 8px}
.nbdispatch-panel .row>*{flex:0 1 auto;max-width:calc(100% - 4px)}
.nbdispatch-panel .row .widget-html-content{align-self:center}
.nbdispatch-panel .widget-toggle-buttons>div{display:flex;flex-wrap:wrap}
.nbdispatch-panel .widget-toggle-button{margin:0 1px 0 0;padding:0 9px}
.nbdispatch-panel .widget-toggle-button.mod-active{background:var(--jp-brand-color1);
 color:var(--jp-ui-inverse-font-color1);box-shadow:none;font-weight:600}
.nbdispatch-panel .widget-toggle-button i{font-size:85%;margin:0 0 0 4px;opacity:.7}
.nbdispatch-panel .widget-checkbox label{display:flex;align-items:center;margin-right:8px}
.nbdispatch-panel .widget-checkbox input{margin-top:0}
@container (max-width:420px){.nbdispatch-panel .row .widget-toggle-button{padding:0 5px;font-size:12px}
 .nbdispatch-panel.nbd .widget-tab>.lm-TabBar .lm-TabBar-tab{padding:0 7px}
 .nbdispatch-panel.nbd .row{gap:2px 6px}}
.nbdispatch-panel .widget-toggle-button i:not(.fa-ban){display:none}
.nbdispatch-panel :is(button,a,summary,.lm-TabBar-tab):focus-visible{
 outline:2px solid var(--jp-ui-font-color1);outline-offset:-2px}
.nbdispatch-panel .facts{display:flex;flex-wrap:wrap;gap:0 1.4em}
.nbdispatch-panel .widget-tab>.lm-TabBar .lm-TabBar-tab{flex:0 1 auto;padding:0 12px}
.nbdispatch-panel .widget-tab>.lm-TabBar .lm-TabBar-tabCloseIcon{display:none}
.nbdispatch-panel .widget-tab>.widget-tab-contents{padding:8px;overflow:visible}
.nbdispatch-panel.nbd a[href]{color:var(--jp-content-link-color,#1976d2);text-decoration:underline}
.nbdispatch-panel pre{margin:4px 0;padding:6px 8px;background:#8881;overflow:auto;max-height:340px;
 white-space:pre;font:12px/1.4 var(--jp-code-font-family,monospace)}
.nbdispatch-panel pre.signature{white-space:pre-wrap}
.nbdispatch-panel.nbd pre{word-break:normal}
.nbdispatch-panel .entry{padding:3px 0;border-top:1px solid #8883;overflow-wrap:anywhere}
.nbdispatch-panel .rule>.widget-html{flex:1 1 0}
.nbdispatch-panel .rule>button{flex:none;align-self:center}
.nbdispatch-panel .columns{flex-wrap:wrap;gap:4px 12px;align-items:flex-start}
.nbdispatch-panel .columns>*{flex:1 1 180px;width:auto}
.nbdispatch-panel .columns>:last-child{flex:3 1 280px}
.nbdispatch-panel .block{margin:5px 0;padding-left:8px;border-left:3px solid}
.nbdispatch-panel .block pre{margin:0;padding:0;background:none;max-height:none;white-space:pre-wrap;
 text-indent:2ch hanging each-line}
.nbdispatch-panel .loop{margin:6px 0;padding:4px 8px;border:1px dashed #888;border-radius:4px}
.nbdispatch-panel .widget-dropdown select{width:auto;flex:0 1 auto;min-width:0;padding-right:24px}
.nbdispatch-panel .tall{max-height:560px;margin-top:6px;overflow:auto}
.nbdispatch-panel.jupyter-widgets-disconnected>*{display:none}
.nbdispatch-panel.nbd.jupyter-widgets-disconnected::before{all:unset;opacity:.72;
 content:"This panel's kernel has stopped. Run the cell again."}
"""
_UNHEARD = ",".join(
    f".policies:not(.heard-{name}) .mod-active:nth-child({number})" for number, name in enumerate(NAMES, 1)
)
_WHILE_UNHEARD = f"""
.nbdispatch-panel.nbd :is({_UNHEARD}){{background:none;color:inherit;
 outline:2px dashed var(--jp-brand-color1);outline-offset:-2px}}
.nbdispatch-panel:has({_UNHEARD}) .status .widget-html-content::after{{font-weight:600;
 content:"The kernel has not taken this click yet.";animation:nbdispatch-later .5s step-end}}
@keyframes nbdispatch-later{{from{{font-size:0}}}}
"""
SHEET = f"{style.STYLE}<style>{_RULES}{_WHILE_UNHEARD}</style>"

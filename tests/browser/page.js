// Runs inside JupyterLab's page, for driver.py.
window.kvTest = (() => {
  const panel = () => window.jupyterapp.shell.currentWidget;
  const kernel = () => panel().sessionContext.session.kernel;
  const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
  const unanswered = new Set();
  let watched = null;

  // An explorer marks itself busy before the kernel reports that it has handled the event.
  function watch() {
    if (watched === kernel()) return;
    watched = kernel();
    watched.anyMessage.connect((_, { msg, direction }) => {
      if (direction === "send" && msg.header.msg_type === "comm_msg") unanswered.add(msg.header.msg_id);
    });
    watched.iopubMessage.connect((_, msg) => {
      if (msg.content.execution_state === "idle") unanswered.delete(msg.parent_header.msg_id);
    });
  }

  async function settle(patience) {
    watch();
    const deadline = performance.now() + patience;
    for (let calm = 0; calm < 3; ) {
      if (performance.now() > deadline) throw new Error("The explorer never finished.");
      await pause(6);
      const working = unanswered.size || document.querySelector(".kv-busy, .kv-working, [data-painting]");
      calm = working ? 0 : calm + 1;
    }
  }

  async function run(code) {
    watch();
    panel().content.widgets[0].model.sharedModel.setSource(code);
    await window.jupyterapp.commands.execute("notebook:run-all-cells");
  }

  async function execute(code, user_expressions = {}) {
    return (await kernel().requestExecute({ code, silent: true, user_expressions }).done).content;
  }

  const evaluate = async (answer) => (await execute("", { answer })).user_expressions.answer;

  const controls = () => [...document.querySelectorAll(".kv-control")];
  const labelOf = (control) => control.innerText.split("\n")[0].trim() || control.textContent.trim();

  function reading(control) {
    const [menu, box] = [control.querySelector("select"), control.querySelector("input")];
    if (menu) return menu.selectedOptions[0]?.dataset.value ?? menu.value;
    return box ? box.checked : control.querySelector(".widget-readout").textContent;
  }

  function pane(canvas) {
    const plot = canvas.querySelector(".kernelviz-chart");
    const marks = ".barlayer .point path, .scatterlayer :is(.js-line, .point), .heatmaplayer image, .imagelayer image";
    return {
      text: plot.hidden ? canvas.innerText : "",
      marks: plot.hidden ? 0 : plot.querySelectorAll(marks).length,
      digest: plot.hidden ? null : plot.dataset.digest,
      x: plot.hidden ? null : plot._fullLayout?.xaxis?.range,
    };
  }

  // What a user can see of the explorer.
  function look() {
    const canvases = [...document.querySelectorAll(".kv-canvas")].filter((canvas) => canvas.offsetHeight);
    return {
      figures: [...document.querySelectorAll(".kv-figure b")].map((figure) => figure.textContent),
      errors: [...document.querySelectorAll(".kv-fault, .jp-RenderedText[data-mime-type$=stderr]")].map((e) => e.innerText),
      controls: controls().map((control) => [labelOf(control), reading(control)]),
      panes: canvases.map(pane),
    };
  }

  return { settle, run, execute, evaluate, look };
})();

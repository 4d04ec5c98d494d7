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

  const control = (id) => document.querySelector(`.knob-${id}`);

  function place(id) {
    const [menu, box, slider] = ["select", "input", ".noUi-target"].map((part) => control(id).querySelector(part));
    return menu ? menu.selectedIndex : box ? Number(box.checked) : Math.round(slider.noUiSlider.get(true));
  }

  // Works on a control whether or not its group is folded away.
  function move(id, to) {
    const [menu, box, slider] = ["select", "input", ".noUi-target"].map((part) => control(id).querySelector(part));
    if (menu) {
      menu.selectedIndex = to;
      menu.dispatchEvent(new Event("change", { bubbles: true }));
    } else if (box) {
      if (box.checked !== Boolean(to)) box.click();
    } else {
      slider.noUiSlider.set(to);
    }
  }

  const signature = (trace) => (trace.x?.bdata ?? trace.z?.bdata ?? trace.source ?? "").slice(-200);

  // What a user can see of the explorer.
  function look(ids = {}) {
    const all = (selector) => [...document.querySelectorAll(selector)];
    const canvases = all(".kv-canvas").filter((canvas) => canvas.offsetHeight);
    const plots = canvases.map((canvas) => canvas.querySelector(".kernelviz-chart:not([hidden])"));
    const marks = ".barlayer .point path, .scatterlayer :is(.js-line, .js-fill, .point), :is(.heatmaplayer, .imagelayer) image";
    return {
      figures: all(".kv-figure").map((figure) => figure.title),
      // An error that is not one of ours is shown with its type and place.
      faults: document.querySelector(".jp-OutputArea").innerText.match(/Traceback.*|\w+: .*\(in .*\.py:\d+\)/g) ?? [],
      charts: plots.map((plot) => plot && [plot.layout.xaxis.range, plot.layout.yaxis.range, signature(plot.data[0])]),
      blank: canvases.some((canvas, at) => (plots[at] ? !plots[at].querySelector(marks) : !canvas.innerText.trim())),
      places: Object.fromEntries(Object.entries(ids).map(([name, id]) => [name, place(id)])),
    };
  }

  return { settle, run, execute, evaluate, move, look };
})();


export default {
  render({ model, el }) {
    let shown = Promise.resolve();

    async function replace(takeDown) {
      takeDown?.();
      el.replaceChildren();
      if (model.get("packed")) return showMemory(el, model.get("packed"));
    }

    // Each history waits for the one before it, so that the last to be asked for is the one that stays.
    const show = () => (shown = shown.then(replace).catch(console.error));
    model.on("change:packed", show);
    show();
    return () => shown.then((takeDown) => takeDown?.());
  },
};

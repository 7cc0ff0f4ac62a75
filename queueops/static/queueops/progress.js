// Keeps the bars of {% job_progress %} up to date. status/bar.py renders them, and shows a status in the same way.
(() => {
  "use strict";
  if (customElements.get("queueops-progress")) return; // Each bar on a page brings this script.

  const ENDED = ["completed", "cancelled", "dead", "quarantined", "gone"];
  // In milliseconds. The pause grows while there is no news, or no answer.
  const SHORTEST_PAUSE = 1000;
  const LONGEST_PAUSE = 5000;
  const PATIENCE = 10000;
  const FAILURES_TO_MENTION = 2;

  // With Django's separators. The browser's own differ in many languages, and the first poll would change them.
  function formatted(number, { decimal, thousand, grouping }) {
    const options = { maximumFractionDigits: 2, useGrouping: Boolean(grouping) };
    const plain = number.toLocaleString(Array.isArray(grouping) ? "en-IN" : "en-US", options);
    return plain.replace(/[.,]/g, (separator) => (separator === "." ? decimal : thousand));
  }

  // Returns null if there was no usable answer.
  async function fetchStatus(url) {
    try {
      const response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(PATIENCE) });
      const status = await response.json();
      if (response.status === 404 && status.state === null) return { state: "gone", progress: null };
      return response.ok && typeof status.state === "string" ? status : null;
    } catch {
      return null;
    }
  }

  // The page's own scripts may come after this one, and must not miss the event.
  function whenPageHasLoaded(then) {
    if (document.readyState === "complete") setTimeout(then);
    else addEventListener("load", then, { once: true });
  }

  class ProgressBar extends HTMLElement {
    static observedAttributes = ["data-setup"];

    // A swap that morphs the page keeps the element, and may give it another job.
    attributeChangedCallback() {
      const before = this.setup;
      this.setup = JSON.parse(this.dataset.setup);
      this.status = this.setup.status;
      if (this.setup.publicId !== before?.publicId || !ENDED.includes(this.status.state)) this.hasAnnouncedEnd = false;
      if (this.watching) this.watch();
    }

    connectedCallback() {
      this.watch();
    }

    disconnectedCallback() {
      this.watching = null;
    }

    async watch() {
      const watching = (this.watching = {}); // If the bar is removed or moved, this loop must end.
      let pause = SHORTEST_PAUSE;
      let failures = 0;
      while (!ENDED.includes(this.status.state)) {
        await new Promise((resume) => setTimeout(resume, pause));
        if (this.watching !== watching) return;
        const status = await fetchStatus(this.setup.url);
        if (this.watching !== watching) return;

        const isNews = status && JSON.stringify(status) !== JSON.stringify(this.status);
        pause = isNews ? SHORTEST_PAUSE : Math.min(pause * 1.25, LONGEST_PAUSE);
        failures = status ? 0 : failures + 1;
        if (status) this.show(status);
        if (isNews) this.announce("queueops:progress");
        if (failures >= FAILURES_TO_MENTION) this.write("state", this.setup.words.offline);
      }
      if (!this.hasAnnouncedEnd) whenPageHasLoaded(() => this.announce("queueops:ended"));
      this.hasAnnouncedEnd = true;
    }

    show(status) {
      this.status = status;
      const { done = null, total = null, note = "" } = status.progress || {};
      const numbers = [done, total].filter((number) => number !== null);
      this.dataset.state = status.state;
      this.write("state", this.setup.words[status.state] || "");
      this.write("amount", numbers.map((number) => formatted(Number(number), this.setup.numbers)).join(" / "));
      this.write("note", note);

      const bar = this.querySelector("progress");
      if (status.state === "completed") Object.assign(bar, { max: 1, value: 1 });
      else if (total > 0) Object.assign(bar, { max: total, value: done });
      else if (ENDED.includes(status.state)) Object.assign(bar, { max: 1, value: 0 });
      else bar.removeAttribute("value");
    }

    write(part, text) {
      const element = this.querySelector(`.queueops-${part}`);
      if (element.textContent !== text) element.textContent = text; // A screen reader would repeat the same words.
    }

    announce(name) {
      const detail = { publicId: this.setup.publicId, ...this.status };
      this.dispatchEvent(new CustomEvent(name, { bubbles: true, detail }));
    }
  }

  customElements.define("queueops-progress", ProgressBar);
})();

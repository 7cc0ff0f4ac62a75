// The filters, and a search that goes on by itself.
"use strict";
(() => {
  // A choice from a menu applies at once. Stepping through the choices by keyboard changes the value too, but is no choice.
  let stepping = false;
  document.addEventListener("keydown", ({ key, altKey }) => (stepping = !altKey && key !== "Enter" && key !== " "));
  document.addEventListener("pointerdown", () => (stepping = false));
  document.addEventListener("change", ({ target }) => {
    if (target.matches(".filters select") && !stepping) target.form.requestSubmit();
  });

  // A long search takes its steps as polls, so it rests when they do and leaves the operator's work alone.
  const resume = () => document.querySelector("[data-resume]")?.dataset.resume;
  const goOn = () => document.querySelector("#further") && htmx.trigger("#poll", "wake");

  document.addEventListener("htmx:configRequest", ({ detail }) => {
    if (detail.elt.id === "poll" && resume()) detail.path = location.pathname + resume();
  });
  document.addEventListener("htmx:afterSettle", () => {
    goOn();
    // Back from a job returns to the list as it was. Not at every step, since browsers limit how often this may be done.
    const news = (query) => ["found", "finished"].map((name) => new URLSearchParams(query).get(name)).join();
    if (resume() && news(resume()) !== news(location.search)) history.replaceState(null, "", resume());
  });
  addEventListener("load", goOn);
})();

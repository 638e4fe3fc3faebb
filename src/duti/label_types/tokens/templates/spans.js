// The editor of a sentence's spans. This file is appended to review.js, in one module.
// A span is [start, end, type], with `end` exclusive.
const MIN_SUSPECT_PROBABILITY = 0.2;

const includesSpan = (spans, span) => spans.some((other) => other.every((value, index) => value === span[index]));
const overlaps = (first, second) => first[0] < second[1] && second[0] < first[1];
const createElement = (name, className, ...children) => {
  const element = Object.assign(document.createElement(name), { className });
  element.append(...children);
  return element;
};

class SpanEditor extends HTMLElement {
  connectedCallback() {
    this.sentence = JSON.parse(this.dataset.sentence);
    const { given, suggested, initial } = this.sentence;
    const differences = [...suggested.filter((span) => !includesSpan(given, span)), ...given.filter((span) => !includesSpan(suggested, span))];
    const [start, end] = differences.sort((first, second) => first[0] - second[0])[0] ?? [0, 1];
    Object.assign(this, { spans: initial, anchor: start, cursor: end - 1 });
    this.renderSentence(this.querySelector("#suggestion"), suggested);
    queueMicrotask(() => this.render()); // the buttons follow this element, so they may not exist yet
  }

  get selection() {
    return [Math.min(this.anchor, this.cursor), Math.max(this.anchor, this.cursor) + 1];
  }

  get isEdited() {
    const { given } = this.sentence;
    return this.spans.length !== given.length || this.spans.some((span) => !includesSpan(given, span));
  }

  renderSentence(paragraph, spans) {
    const { tokens, given, suggested, probabilities } = this.sentence;
    const elements = tokens.map((token, index) => {
      const element = createElement("span", "token", token);
      if (paragraph?.id !== "edited") return element;
      element.dataset.index = index;
      element.classList.toggle("selected", overlaps(this.selection, [index, index + 1]));
      element.classList.toggle("suspect", probabilities?.[index] >= MIN_SUSPECT_PROBABILITY);
      if (probabilities) element.title = `${Math.round(100 * probabilities[index])}% probability that the given tag is wrong`;
      return element;
    });
    const separate = (parts) => parts.flatMap((part) => [" ", part]).slice(1);
    for (const span of spans.toSorted((first, second) => second[0] - first[0])) {
      const [start, end, type] = span;
      const state = !includesSpan(given, span) ? "changed" : includesSpan(suggested, span) ? "" : "disputed";
      const label = createElement("small", "", type);
      elements.splice(start, end - start, createElement("span", `span ${state}`, ...separate(elements.slice(start, end)), label));
    }
    paragraph?.replaceChildren(...separate(elements));
  }

  render() {
    this.renderSentence(this.querySelector("#edited"), this.spans);
    this.classList.toggle("edited", this.isEdited);
    // Keep would save the given tags, which now differ from the displayed ones.
    findButton("K").disabled = this.isEdited || JSON.parse(findButton("K").dataset.message).label === null;
  }

  select(anchor, cursor) {
    const clamp = (index) => Math.max(0, Math.min(index, this.sentence.tokens.length - 1));
    Object.assign(this, { anchor: clamp(anchor), cursor: clamp(cursor) });
    this.render();
    this.querySelector(`[data-index="${this.cursor}"]`)?.scrollIntoView({ block: "nearest" });
    const types = this.spans.filter((span) => overlaps(span, this.selection)).map((span) => span[2]);
    $("#announcer").textContent = `${this.sentence.tokens.slice(...this.selection).join(" ")}: ${types.join(", ") || "no tag"}`;
  }

  // Selects the next displayed or suggested span in the `direction` 1 or -1.
  selectNextSpan(direction) {
    const compare = (first, second) => direction * (first[0] - second[0] || first[1] - second[1]);
    const [next] = [...this.spans, ...this.sentence.suggested].filter((span) => compare(span, this.selection) > 0).sort(compare);
    if (next) this.select(next[0], next[1] - 1);
  }

  // Replaces the spans in `range` by `spans`. The part of a span that lies outside `range` remains.
  replaceSpans(range, spans) {
    const parts = this.spans.flatMap(([start, end, type]) => [[start, Math.min(end, range[0]), type], [Math.max(start, range[1]), end, type]]);
    this.spans = [...parts.filter(([start, end]) => start < end), ...spans];
    this.select(this.anchor, this.cursor);
  }

  tagSelection(name) {
    const { type } = this.sentence.types.find((choice) => choice.name === name);
    const [start, end] = this.selection;
    const tokenSpans = Array.from({ length: end - start }, (_, index) => [start + index, start + index + 1, type]);
    this.replaceSpans(this.selection, type === null ? [] : this.sentence.has_spans ? [[start, end, type]] : tokenSpans);
  }

  takeSuggestedSpans() {
    const spans = this.sentence.suggested.filter((span) => overlaps(span, this.selection));
    const bounds = [this.selection, ...spans].flatMap((span) => span.slice(0, 2));
    this.replaceSpans([Math.min(...bounds), Math.max(...bounds)], spans);
  }

  // Returns the text of the label, with the prefixes B and I. The server converts them to the table's scheme.
  formatLabel() {
    const tags = this.sentence.tokens.map(() => "O");
    for (const [start, end, type] of this.spans) {
      const { first, later } = this.sentence.types.find((choice) => choice.type === type);
      tags.fill(later, start, end)[start] = first;
    }
    return this.sentence.tokens.map((token, index) => `${token}/${tags[index]}`).join(" ");
  }
}
customElements.define("span-editor", SpanEditor);

Object.assign(labelEditor, {
  noun: "tag",
  pluralNoun: "tags",
  acceptsUnlistedLabels: false,
  selectLabel(name) {
    labelDialog.close();
    $("span-editor").tagSelection(name);
  },
  replaceRow(html) {
    const { spans, anchor, cursor } = $("span-editor");
    replaceContent($("#row"), html);
    Object.assign($("span-editor"), { spans, anchor, cursor });
  },
});

document.addEventListener("click", ({ target }) => {
  const editor = $("span-editor");
  const typeButton = target.closest("[data-type]");
  if (typeButton) editor.tagSelection(JSON.parse(typeButton.dataset.type));
  else if (target.closest("#take-span")) editor.takeSuggestedSpans();
  else if (target.closest("#save")) sendAction("verdict", { ...getCurrentRow(), label: editor.formatLabel() });
});

for (const eventName of ["mousedown", "mouseover"]) {
  document.addEventListener(eventName, (event) => {
    const token = event.target.closest("span-editor [data-index]");
    if (!token || event.buttons !== 1) return;
    const [editor, index] = [$("span-editor"), Number(token.dataset.index)];
    if (eventName === "mousedown") editor.select(event.shiftKey ? editor.anchor : index, index);
    else if (index !== editor.cursor) editor.select(editor.anchor, index);
  });
}

document.addEventListener("keydown", (event) => {
  const editor = $("span-editor");
  if (!editor || event.ctrlKey || event.metaKey || event.altKey || event.target.closest("dialog, input")) return;
  const forward = editor.querySelector("#edited").matches(":dir(rtl)") ? -1 : 1;
  const step = { ArrowRight: forward, ArrowLeft: -forward }[event.key];
  const direction = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step || direction) event.preventDefault();
  if (step) editor.select(event.shiftKey ? editor.anchor : editor.cursor + step, editor.cursor + step);
  else if (direction) editor.selectNextSpan(direction);
  // On a button, Enter keeps its default action.
  else if (event.key === "Enter" && !event.repeat && !event.target.closest("button")) {
    if (event.timeStamp - lastTypingTime >= REACTION_MILLISECONDS) $("#save").click();
  }
});

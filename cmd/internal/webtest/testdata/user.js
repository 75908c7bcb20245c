// These helpers run in the page and act as a user would: they find controls by their visible or accessible names. Each
// function throws an error while its control is missing, and the Go test then retries it.

window.user = (() => {
  const front = () => document.querySelector("dialog[open]") ?? document.body;
  const nameOf = (element) => (element.ariaLabel ?? element.closest("label")?.querySelector(".label")?.textContent ?? element.textContent).trim();

  function find(selector, name, scope = front()) {
    const found = [...scope.querySelectorAll(selector)].find((e) => nameOf(e) === name && e.checkVisibility());
    if (!found) throw new Error(`nothing is named "${name}"`);
    return found;
  }

  const drawn = () => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));

  return {
    drawn,
    // Clicks the named button, link or checkbox. With `first`, only the table row that starts with that text is searched.
    async click(name, first) {
      const row = first && [...front().querySelectorAll("tbody tr")].find((tr) => tr.cells[0].firstChild.textContent === first);
      const control = find("button, a, [type=checkbox]", name, first ? row ?? document.createElement("tr") : front());
      if (control.ariaDisabled === "true") throw new Error(`"${name}" is disabled`);
      control.focus();
      control.click();
      await drawn();
    },
    disabledReason: (name) => find("button[aria-disabled=true]", name).title,
    enter(name) {
      const input = find("input, textarea", name);
      input.focus();
      input.select();
    },
    async set(name, value) {
      const control = find("select, input", name);
      control.value = value;
      for (const type of ["input", "change"]) control.dispatchEvent(new Event(type, { bubbles: true }));
      await drawn();
    },
    value: (name) => find("input, textarea, select", name).value,
    focused: () => nameOf(document.activeElement),
    text: () => document.body.innerText.replace(/\s+/g, " "),
    texts: (selector) => [...document.querySelectorAll(selector)].map((element) => element.textContent),
  };
})();

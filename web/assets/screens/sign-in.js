// This screen asks the user for a token.

import { getJSON } from "../api/client.js";
import { saveToken, session } from "../api/session.js";
import { h, redraw } from "../lib/dom.js";
import { asError } from "../lib/watch.js";
import { bindField, field } from "../ui/controls.js";
import { errorNotice } from "../ui/states.js";

export function signInScreen() {
  const form = { token: "" };
  let remember = false;
  let busy = false;

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    busy = true;
    try {
      if (!/^[!-~]+$/.test(form.token.trim())) throw new Error("a token has only ASCII letters, digits and signs, and no spaces");
      session.token = form.token.trim();
      session.identity = await getJSON("v1/whoami");
      session.signInError = "";
      saveToken(remember);
    } catch (thrown) {
      session.token = "";
      session.signInError = asError(thrown).message;
    }
    busy = false;
    redraw();
  }

  return () =>
    h("main.gate",
      h("form.card", { onsubmit },
        h("img", { src: "assets/logo.svg", alt: "", width: 40, height: 40 }),
        h("h1", "Sign in to Millrace"),
        field("Token", h("input.mono", { ...bindField(form, "token"), type: "password", required: true, placeholder: "millrace_token_…",
          mounted: (input) => input.focus() }),
          ["An operator makes one with ", h("code", "millrace token create"), "."]),
        h("label.check", h("input", { type: "checkbox", checked: remember, onchange: () => (remember = !remember) }),
          "Stay signed in on this browser"),
        session.signInError && errorNotice(new Error(session.signInError)),
        h("button.primary", { type: "submit", "aria-busy": busy }, "Sign in")));
}

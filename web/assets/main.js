// This entry module asks the broker who the user is, and then shows either the dashboard or the sign-in screen.

import { codeOf, get } from "./api/client.js";
import { session } from "./api/session.js";
import { h, mount } from "./lib/dom.js";
import { slot } from "./lib/lifetime.js";
import { once } from "./lib/watch.js";
import { frame } from "./screens/frame.js";
import { signInScreen } from "./screens/sign-in.js";
import { button } from "./ui/controls.js";
import { empty, sentence } from "./ui/states.js";

const started = once(async () => {
  if (session.token || !(await get("assets/access.json")).tokens) session.identity = await get("v1/whoami");
  return true;
});
const stages = slot();

mount(/** @type {Element} */ (document.getElementById("app")), () => {
  if (session.identity) return stages("signed in", frame)();
  if (started.value || codeOf(started.error) === "unauthorized") return stages("signed out", signInScreen)();
  return started.error &&
    h("main.gate", empty("bad", "Could not start", sentence(started.error.message), button("Try again", () => location.reload())));
});

// This entry module asks the broker who the user is, and then shows either the dashboard or the sign-in screen.

import { errorCodeOf, getJSON } from "./api/client.js";
import { session } from "./api/session.js";
import { h, mount } from "./lib/dom.js";
import { singleValueCache } from "./lib/lifetime.js";
import { loadOnce } from "./lib/watch.js";
import { appLayout } from "./screens/frame.js";
import { signInScreen } from "./screens/sign-in.js";
import { button } from "./ui/controls.js";
import { capitalized, emptyPlaceholder } from "./ui/states.js";

const started = loadOnce(async () => {
  if (session.token || !(await getJSON("assets/access.json")).tokens) session.identity = await getJSON("v1/whoami");
  return true;
});
const stages = singleValueCache();

mount(/** @type {Element} */ (document.getElementById("app")), () => {
  if (session.identity) return stages("signed in", appLayout)();
  if (started.value || errorCodeOf(started.error) === "unauthorized") return stages("signed out", signInScreen)();
  return started.error &&
    h("main.gate", emptyPlaceholder("bad", "Could not start", capitalized(started.error.message), button("Try again", () => location.reload())));
});

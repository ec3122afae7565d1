// The default agents and condition depend on the returns, so a recording first writes them to the URL.
import { setParams } from "../core/url_state.mjs";

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-pin]");
  if (button) setParams(JSON.parse(button.dataset.pin), { replace: true });
});

// A blocking script, so that a dark page never flashes white. Everything else is a module.

{
  // The server gives a relative base, which would drift as the router changes the address.
  document.querySelector("base")?.setAttribute("href", document.baseURI);

  let theme = null;
  try {
    theme = localStorage.getItem("stepwatch.theme");
  } catch {
    // Storage is blocked, so the system decides.
  }
  document.documentElement.dataset.theme =
    theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
}

// The address bar holds each view's state, so that every view can be shared.

/** @typedef {Record<string, string | number | boolean | null | undefined | (string | number)[]>} Params */

export const query = {
  /** @param {string} name */
  get: (name) => new URLSearchParams(location.search).get(name) ?? "",

  /** @param {string} name */
  all: (name) => new URLSearchParams(location.search).getAll(name),

  /** Null unless the parameter is a finite number. @param {string} name */
  number(name) {
    const value = Number.parseFloat(query.get(name));
    return Number.isFinite(value) ? value : null;
  },

  /** Changes parameters in place, without a history entry. @param {Params} changes */
  set(changes) {
    const url = new URL(location.href);
    writeParams(url.searchParams, changes);
    history.replaceState(null, "", url);
  },
};

/** A URL relative to the dashboard's root, which may sit under a proxy's prefix. @param {string} path @param {Params} [params] */
export function link(path, params = {}) {
  const search = writeParams(new URLSearchParams(), params).toString();
  return search ? `${path}?${search}` : path;
}

/** @param {string} id @param {Params} [params] */
export const runLink = (id, params) => link(`runs/${encodeURIComponent(id)}`, params);

/** Opens another page of the dashboard. @param {string} href */
export function navigate(href) {
  history.pushState(null, "", new URL(href, document.baseURI));
  dispatchEvent(new PopStateEvent("popstate"));
}

/** Empty values remove their parameter, and lists repeat it. @param {URLSearchParams} target @param {Params} params */
function writeParams(target, params) {
  for (const [name, value] of Object.entries(params)) {
    target.delete(name);
    for (const item of [value].flat()) {
      if (item != null && item !== "" && item !== false) target.append(name, String(item));
    }
  }
  return target;
}

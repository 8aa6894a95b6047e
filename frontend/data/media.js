// The routes of samples, histograms and the console.

/** @import { Params } from "../lib/address.js" */
/** @import * as T from "./media-types.js" */
import { apiUrl, request } from "./http.js";

/** @param {string} id @param {string} rest */
const path = (id, rest) => `runs/${encodeURIComponent(id)}/${rest}`;
/** @param {string} rest @returns {(id: string, params?: Params) => Promise<any>} */
const getter = (rest) => (id, params) => request("GET", path(id, rest), { params });

export const media = {
  /** @type {(id: string) => Promise<T.MediaNames>} */
  names: getter("media"),
  /** @type {(id: string, params: Params) => Promise<T.SamplePage>} */
  samples: getter("samples"),
  /** @type {(id: string, params: Params) => Promise<{steps: number[]}>} */
  sampleSteps: getter("samples/steps"),
  /** @type {(id: string, params: Params) => Promise<T.Contrast | null>} */
  contrast: getter("samples/contrast"),
  /** @type {(id: string, params: Params) => Promise<T.Histograms>} */
  histograms: getter("histograms"),
  /** @type {(id: string, params: Params) => Promise<T.ConsolePage>} */
  console: getter("console"),
  /** @type {(id: string, params: Params) => string} */
  exportUrl: (id, params) => apiUrl(path(id, "media/export"), params),
};

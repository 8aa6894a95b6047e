// A resource whose parameters come from the page's view state.

/** @import { Params } from "../lib/address.js" */
import { paced } from "../lib/timing.js";
import { Resource } from "./resource.js";

/** Typing and dragging ask for less than this. */
const TYPING_MS = 40;

/** @template Value */
export class Query {
  /** @type {Resource<Value> | undefined} */
  #resource;
  /** @type {Params} */
  #params = {};
  #asked = "";
  #begin;
  #reload;

  /**
   * @param {(params: Params) => Promise<Value>} load
   * @param {Omit<ConstructorParameters<typeof Resource<Value>>[0], "load">} options
   */
  constructor(load, options) {
    this.#begin = () => new Resource({ ...options, load: () => load(this.#params) });
    this.#reload = paced(() => this.#resource?.reload(), TYPING_MS, options.signal);
  }

  get value() {
    return this.#resource?.value;
  }

  /** Until the reply for new parameters has come, the resource holds the last one. @param {Params} params */
  of(params) {
    const asked = JSON.stringify(params);
    this.#params = params;
    if (this.#resource && asked !== this.#asked) this.#reload();
    this.#asked = asked;
    this.#resource ??= this.#begin();
    return this.#resource;
  }

  /** The next use loads again. */
  forget() {
    this.#asked = "";
  }
}

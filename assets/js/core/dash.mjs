// Access to the properties of Dash components.

function isMounted(id) {
  try {
    return Boolean(window.dash_component_api.getLayout(id));
  } catch {
    return false;
  }
}

/** Set properties if the component exists. A timer may outlive its page, and Dash would then throw. */
export const setProps = (id, props) => isMounted(id) && window.dash_clientside.set_props(id, props);

/** Write `data` to a store with a timestamp, so that a repeated request also triggers its callback. */
export const sendRequest = (storeId, data) => setProps(storeId, { data: { ...data, at: Date.now() } });

export const getStoreData = (storeId) => window.dash_component_api.getLayout(storeId).props.data;

// Radix and Headless UI in a dialog, with a calendar that cannot be typed into.
import "flatpickr/dist/flatpickr.css";
import * as Ui from "@headlessui/react";
import * as Checkbox from "@radix-ui/react-checkbox";
import * as Dialog from "@radix-ui/react-dialog";
import * as Radio from "@radix-ui/react-radio-group";
import * as Select from "@radix-ui/react-select";
import * as Switch from "@radix-ui/react-switch";
import flatpickr from "flatpickr";
import { useState } from "react";
import { post, show, useAnswers } from "./shared.js";

const box = { width: 20, height: 20 };

show(() => {
  const [answers, set] = useAnswers({ remote: true, office: "Lagos", school: null, contract: null, alerts: false });
  const [schools, setSchools] = useState([]);
  const calendar = (node) =>
    node &&
    !node._flatpickr &&
    flatpickr(node, {
      static: true,
      dateFormat: "j M Y",
      onChange: ([day]) => set("start")(day.toLocaleDateString("sv")),
    });
  return (
    <Dialog.Root>
      <Dialog.Trigger>Apply now</Dialog.Trigger>
      <Dialog.Portal>
        <Dialog.Content aria-describedby={undefined}>
          <Dialog.Title>Apply</Dialog.Title>
          <form
            style={{ display: "grid", gap: 8 }}
            onSubmit={(event) => (event.preventDefault(), post("/submit/headless", answers))}
          >
            <Ui.Field>
              <Ui.Label>Your name</Ui.Label>
              <Ui.Input required onChange={set("name")} />
            </Ui.Field>
            <div>
              <label htmlFor="team">Team</label>
              <Select.Root required onValueChange={set("team")}>
                <Select.Trigger id="team">
                  <Select.Value placeholder="Which one?" />
                </Select.Trigger>
                <Select.Portal>
                  <Select.Content position="popper" style={{ background: "white" }}>
                    <Select.Viewport>
                      {["Data", "Platform"].map((one) => (
                        <Select.Item key={one} value={one}>
                          <Select.ItemText>{one}</Select.ItemText>
                        </Select.Item>
                      ))}
                    </Select.Viewport>
                  </Select.Content>
                </Select.Portal>
              </Select.Root>
            </div>
            <div>
              <p>Shift</p>
              <Radio.Root onValueChange={set("shift")}>
                {["Day", "Night"].map((one) => (
                  <div key={one}>
                    <Radio.Item id={one} value={one} style={box} />
                    <label htmlFor={one}>{one}</label>
                  </div>
                ))}
              </Radio.Root>
            </div>
            <div>
              <label htmlFor="remote">Remote only</label>
              <Switch.Root id="remote" style={box} defaultChecked onCheckedChange={set("remote")} />
            </div>
            <label>
              <Checkbox.Root required style={box} onCheckedChange={set("terms")} /> I accept the{" "}
              <a href="/terms">terms</a> and the privacy notice
            </label>
            <Ui.Field>
              <Ui.Label>Office</Ui.Label>
              <Ui.Listbox value={answers.office} onChange={set("office")}>
                <Ui.ListboxButton>{answers.office}</Ui.ListboxButton>
                <Ui.ListboxOptions>
                  {["Lagos", "Oslo"].map((one) => (
                    <Ui.ListboxOption key={one} value={one}>
                      {one}
                    </Ui.ListboxOption>
                  ))}
                </Ui.ListboxOptions>
              </Ui.Listbox>
            </Ui.Field>
            <Ui.Field>
              <Ui.Label>School</Ui.Label>
              <Ui.Combobox value={answers.school} onChange={set("school")}>
                <Ui.ComboboxInput
                  onChange={(event) => post("/api/schools", { prefix: event.target.value }).then(setSchools)}
                />
                <Ui.ComboboxButton>▾</Ui.ComboboxButton>
                <Ui.ComboboxOptions>
                  {schools.map((one) => (
                    <Ui.ComboboxOption key={one} value={one}>
                      {one}
                    </Ui.ComboboxOption>
                  ))}
                </Ui.ComboboxOptions>
              </Ui.Combobox>
            </Ui.Field>
            <Ui.RadioGroup value={answers.contract} onChange={set("contract")}>
              <Ui.Label>Contract</Ui.Label>
              {["Permanent", "Freelance"].map((one) => (
                <Ui.Radio key={one} value={one} as="div">
                  {one}
                </Ui.Radio>
              ))}
            </Ui.RadioGroup>
            <Ui.Field>
              <Ui.Switch style={box} checked={answers.alerts} onChange={set("alerts")} />
              <Ui.Label>Tell me of other jobs</Ui.Label>
            </Ui.Field>
            <div>
              <label htmlFor="start">First day</label>
              <input id="start" ref={calendar} />
            </div>
            <button>Apply</button>
          </form>
        </Dialog.Content>
      </Dialog.Portal>
    </Dialog.Root>
  );
});

await require("watch").tell("Reminder", params.text);
